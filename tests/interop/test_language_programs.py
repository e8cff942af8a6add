"""run_clm and run_mlm against transformers, with tiny checkpoints."""

import gzip
import json
import math
import random
import subprocess
from itertools import chain

import pytest
import tokenizers
import torch
from binding import BUILD
from pretrained import perturbed, transformers

WORDS = ["the", "cat", "dog", "café", "runs", "a,b", "{", "zebra"]
RNG = random.Random(0)
LINES = [" " * (i % 2) + " ".join(RNG.choices(WORDS, k=i % 5)) + "\n" for i in range(1130)]


def saved(folder, kind, config, tokenizer):
    torch.manual_seed(0)
    model = perturbed(kind(config))
    if kind is transformers.BertForMaskedLM:  # blind to its input, so random masks change nothing
        model.get_input_embeddings().weight.data.zero_()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(LINES, 280, 1, False, ["<|endoftext|>"])
    bpe.save_model(str(folder))
    tokenizer = transformers.GPT2Tokenizer.from_pretrained(folder)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_embd=16, n_layer=1, n_head=2, n_positions=32
    )
    config.bos_token_id = config.eos_token_id = 0
    return saved(folder, transformers.GPT2LMHeadModel, config, tokenizer)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", ",", *WORDS[:5]]
    tokenizer = transformers.BertTokenizer({name: i for i, name in enumerate(names)})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "max_position_embeddings": 32}
    config = transformers.BertConfig(vocab_size=len(names), tie_word_embeddings=False, **sizes)
    return saved(tmp_path_factory.mktemp("bert"), transformers.BertForMaskedLM, config, tokenizer)


def write(path, lines):
    if ".jsonl" in path.name:
        lines = [json.dumps({"id": 1, "text": line}) + "\n" for line in lines]
    data = "".join(lines).encode()
    path.write_bytes(gzip.compress(data.replace(b"\n", b"\r\n")) if path.suffix == ".gz" else data)
    return path


def run(program, model, folder, *flags):
    command = [BUILD / program, "--model_name_or_path", model, "--output_dir", folder, *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def results(program, model, folder, *flags):
    done = run(program, model, folder, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "all_results.json").read_text())


def blocks(tokenizer, lines, size):
    groups = [lines[at : at + 1000] for at in range(0, len(lines), 1000)]
    joined = [torch.tensor(list(chain(*tokenizer(group)["input_ids"]))) for group in groups]
    return torch.cat([ids.unfold(0, size, size) for ids in joined])


@torch.no_grad()
def check_scores(ours, name, model, ids, labels, **inputs):
    theirs = model(ids, labels=labels, **inputs)
    guesses = theirs.logits.argmax(-1)
    if model.config.model_type == "gpt2":
        guesses, labels = guesses[:, :-1], labels[:, 1:]
    accuracy = (guesses == labels)[labels != -100].double().mean().item()
    assert ours[f"{name}_samples"] == len(ids)
    assert ours[f"{name}_loss"] == pytest.approx(theirs.loss.item(), abs=2e-5)
    assert ours[f"{name}_accuracy"] == pytest.approx(accuracy, abs=1e-6)
    perplexity = ours["perplexity" if name == "eval" else "predict_perplexity"]
    assert perplexity == pytest.approx(math.exp(theirs.loss), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("a.txt", []), ("a.txt.gz", []), ("a.jsonl", []), ("a.txt", ["--no_keep_linebreaks"])],
)
def test_clm_scores_the_scripts_blocks(gpt2, tmp_path, name, flags):
    folder, model, tokenizer = gpt2
    data = ["--do_predict", "--test_file", write(tmp_path / name, LINES)]
    ours = results("run_clm", folder, tmp_path / "out", *data, *flags)
    ids = blocks(tokenizer, [line.rstrip("\n") for line in LINES] if flags else LINES, 32)
    check_scores(ours, "predict", model, ids, ids)


def test_the_first_lines_stand_in_for_a_validation_file(gpt2, tmp_path):
    folder, model, tokenizer = gpt2
    flags = ["--train_file", write(tmp_path / "a.txt", LINES), "--do_eval", "--block_size", 7]
    ids = blocks(tokenizer, LINES[: round(len(LINES) * 5 / 100)], 7)
    check_scores(results("run_clm", folder, tmp_path / "a", *flags), "eval", model, ids, ids)
    flags += ["--do_train", "--max_steps", 1, "--validation_split_percentage", 10]
    trained = results("run_clm", folder, tmp_path / "b", *flags)
    assert trained["train_samples"] == len(blocks(tokenizer, LINES[113:], 7))


@pytest.mark.parametrize(
    "flags", [[], ["--line_by_line"], ["--line_by_line", "--pad_to_max_length"]]
)
def test_mlm_scores_all_but_special_tokens(bert, tmp_path, flags):
    folder, model, tokenizer = bert
    data = ["--do_eval", "--validation_file", write(tmp_path / "a.txt", LINES)]
    data += ["--mlm_probability", 1, "--max_seq_length", 9]
    ours = results("run_mlm", folder, tmp_path / "out", *data, *flags)
    ids = blocks(tokenizer, LINES, 9)
    if flags:
        lines = [line for line in LINES if line.strip()]
        ids = torch.tensor(tokenizer(lines, max_length=9, truncation=True, padding=True).input_ids)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=1)
    labels = collator.torch_mask_tokens(ids.clone())[1]
    check_scores(ours, "eval", model, ids, labels, attention_mask=ids != tokenizer.pad_token_id)


def test_masks_are_new_in_each_epoch_and_the_same_in_each_evaluation(bert, tmp_path):
    data = write(tmp_path / "a.txt", LINES[:40])
    flags = ["--do_train", "--train_file", data, "--validation_file", data, "--logging_steps", 1]
    flags += ["--eval_strategy", "epoch", "--learning_rate", 1e-30]
    flags += ["--config_overrides", "hidden_dropout_prob=0,attention_probs_dropout_prob=0"]
    results("run_mlm", bert[0], tmp_path / "out", *flags)
    history = json.loads((tmp_path / "out" / "trainer_state.json").read_text())["log_history"]
    assert len({round(x["loss"], 4) for x in history if "loss" in x}) == 3
    evaluations = [x["eval_loss"] for x in history if "eval_loss" in x]
    assert evaluations == [evaluations[0]] * 3


def test_long_lines_are_counted_and_batches_without_a_mask_do_no_harm(bert, tmp_path):
    data = write(tmp_path / "a.txt", ["cat\n"] * 20 + ["dog " * 50 + "\n"] * 2)
    flags = ["--do_train", "--train_file", data, "--do_eval", "--validation_file", data]
    flags += ["--line_by_line", "--per_device_train_batch_size", 1, "--num_train_epochs", 1]
    done = run("run_mlm", bert[0], tmp_path / "out", *flags)
    assert "2 lines of" in done.stderr
    ours = json.loads((tmp_path / "out" / "all_results.json").read_text())
    assert math.isfinite(ours["eval_loss"] + ours["train_loss"])


@pytest.mark.parametrize(
    ("program", "model", "lines", "flags", "words"),
    [
        ("run_clm", "gpt2", [], [], 'a.txt" is empty'),
        ("run_clm", "gpt2", LINES[:3], [], "too short for one block of 32"),
        ("run_clm", "gpt2", LINES[:40], ["--do_eval"], "the first 5% of"),
        ("run_mlm", "bert", [" \n", "\n"], ["--line_by_line"], "no line that is not blank"),
        ("run_clm", "bert", LINES, [], "causal_lm"),
        ("run_mlm", "gpt2", LINES, [], "masked_lm"),
    ],
)
def test_bad_input_is_refused_by_name(request, tmp_path, program, model, lines, flags, words):
    data = ["--do_train", "--train_file", write(tmp_path / "a.txt", lines)]
    done = run(program, request.getfixturevalue(model)[0], tmp_path / "out", *data, *flags)
    assert done.returncode == 1
    assert words in done.stderr
    assert not (tmp_path / "out").exists()


def test_an_id_is_not_taken_for_the_text(gpt2, tmp_path):
    folder, model, tokenizer = gpt2
    rows = [json.dumps({"id": 1, "body": line, "year": 2}) + "\n" for line in LINES[:40]]
    data = ["--do_eval", "--validation_file", write(tmp_path / "a.json", rows)]
    ids = blocks(tokenizer, LINES[:40], 32)
    check_scores(results("run_clm", folder, tmp_path / "out", *data), "eval", model, ids, ids)


def test_a_set_without_a_hidden_token_has_no_perplexity(bert, tmp_path):
    data = ["--do_eval", "--validation_file", write(tmp_path / "a.txt", ["cat\n"])]
    flags = ["--line_by_line", "--mlm_probability", 1e-6]
    assert results("run_mlm", bert[0], tmp_path / "out", *data, *flags)["perplexity"] is None
