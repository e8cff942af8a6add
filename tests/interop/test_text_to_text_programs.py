"""run_summarization and run_translation against transformers' Seq2SeqTrainer, on tiny models."""

import json
import random
import shutil
import subprocess

import numpy as np
import pytest
import sacrebleu
import tokenizers
import torch
from binding import BUILD
from pretrained import transformers
from rouge_score.rouge_scorer import RougeScorer

WORDS = ["cats", "dog", "runs", "far", "red", "it", "do n't", "sun .", "sea !", "up\nhill"]
ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
LANGUAGES = {"source_lang": "en_XX", "target_lang": "de_DE"}
SPECIAL = ["<pad>", "</s>", "<unk>", "<s>"]


def make_pairs(count, seed):
    """A target counts on through the words from its source's, which a model learns fast."""
    rng = random.Random(seed)
    firsts = [rng.randrange(len(WORDS)) for _ in range(count)]
    return [
        (
            " ".join([WORDS[first]] * rng.randint(2, 9)),
            " ".join(WORDS[first : first + rng.randint(4, 6)]),
        )
        for first in firsts
    ]


PAIRS = [*make_pairs(9, seed=1), ("dog dog", "dog runs é far")]  # T5 lacks a token for the é


def t5_parts():
    """Its tokenizer cleans up spaces, and its decoder starts from the pad token."""
    pieces = SPECIAL + [f"▁{word}" for word in sorted({*" ".join(WORDS).split(), "go:"})]
    made = tokenizers.Tokenizer(tokenizers.models.Unigram([(x, -1.0) for x in pieces], 2))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    made.decoder = tokenizers.decoders.Metaspace()
    sizes = {"d_model": 24, "d_kv": 12, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(pieces), decoder_start_token_id=0, **sizes)
    return made, "$A </s>", transformers.T5ForConditionalGeneration(config)


def bart_parts():
    """It can write a line end, and has settings of its own for generation."""
    made = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    made.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=SPECIAL, show_progress=False)
    made.train_from_iterator([*WORDS, "go: é"], trainer)
    sizes = {"d_model": 24, "max_position_embeddings": 32, "vocab_size": made.get_vocab_size()}
    sizes.update(encoder_layers=1, encoder_attention_heads=2, encoder_ffn_dim=24)
    sizes.update(decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=24)
    sizes.update(pad_token_id=0, eos_token_id=1, bos_token_id=3, decoder_start_token_id=1)
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes))
    own = {"num_beams": 2, "length_penalty": 2.0, "no_repeat_ngram_size": 2, "min_length": 7}
    model.generation_config.update(forced_bos_token_id=3, forced_eos_token_id=1, **own)
    return made, "<s> $A </s>", model


def save_trained(folder, made, template, model):
    made.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[("</s>", 1), ("<s>", 3)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=made,
        clean_up_tokenization_spaces=True,
        model_input_names=["input_ids", "attention_mask"],
        **dict(zip(["pad_token", "eos_token", "unk_token", "bos_token"], SPECIAL, strict=True)),
    )
    rows = [tokenizer(source, text_target=target) for source, target in make_pairs(32, seed=0)]
    batch = transformers.DataCollatorForSeq2Seq(tokenizer)(rows)
    optimizer = torch.optim.Adam(model.eval().parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more only wait for each other at this size
    root = tmp_path_factory.mktemp("models")
    yield {
        "t5": save_trained(root / "t5-tiny", *t5_parts()),
        "bart": save_trained(root / "bart", *bart_parts()),
    }
    torch.set_num_threads(threads)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rows_for(task, pairs):
    if task == "translation":
        return [{"translation": {"de": target, "en": source}} for source, target in pairs]
    return [{"article": source, "gist": target} for source, target in pairs]


def run(task, model, folder, status=0, **flags):
    flags = {"model_name_or_path": model, "output_dir": folder / "out", "threads": 1} | flags
    flags = LANGUAGES | flags if task == "translation" else flags
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    command = [BUILD / f"run_{task}", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == status, done.stderr
    return done.stderr


def results(folder):
    return json.loads((folder / "out" / "all_results.json").read_text())


def predictions(folder):
    return (folder / "out" / "generated_predictions.txt").read_text().split("\n")[:-1]


def their_scores(task, texts, references):
    if task == "translation":
        return {"bleu": sacrebleu.corpus_bleu(texts, [references]).score}

    def lines(text):
        return text.replace(". ", ".\n").replace("! ", "!\n")

    scorer = RougeScorer(ROUGES, use_stemmer=True)
    rows = list(map(scorer.score, map(lines, references), map(lines, texts)))
    return {name: 100 * np.mean([row[name].fmeasure for row in rows]) for name in ROUGES}


def their_run(task, checkpoint, folder, flags):
    """The scores and the texts. All rows are one batch, whose loss is the mean over its tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(checkpoint)
    limit = flags.get("val_max_target_length", flags["max_target_length"])
    ignores = flags.get("ignore_pad_token_for_loss", True)
    cut = {"truncation": True, "padding": "max_length" if "pad_to_max_length" in flags else False}
    rows = []
    for source, target in PAIRS:
        text = flags.get("source_prefix", "") + source
        row = tokenizer(text, max_length=flags["max_source_length"], **cut)
        labels = tokenizer(text_target=target, max_length=limit, **cut).input_ids
        rows.append({**row, "labels": [-100 if ignores and x == 0 else x for x in labels]})
    if "forced_bos_token" in flags:
        forced = tokenizer.convert_tokens_to_ids(flags["forced_bos_token"])
        model.generation_config.forced_bos_token_id = forced
    arguments = transformers.Seq2SeqTrainingArguments(
        folder / "theirs",
        use_cpu=True,
        disable_tqdm=True,
        per_device_eval_batch_size=len(rows),
        predict_with_generate=True,
        generation_max_length=flags.get("generation_max_length", limit),
        generation_num_beams=flags.get("num_beams", flags.get("generation_num_beams", 1)) or None,
    )
    collator = transformers.DataCollatorForSeq2Seq(
        tokenizer, model, label_pad_token_id=-100 if ignores else 0
    )
    trainer = transformers.Seq2SeqTrainer(model, arguments, collator, processing_class=tokenizer)
    found = trainer.predict(rows)

    def decode(ids):
        texts = tokenizer.batch_decode(np.where(ids == -100, 0, ids), skip_special_tokens=True)
        return [text.strip() for text in texts]

    # If the pad token is 0, their beam search fills short rows with the end token instead.
    ids = found.predictions
    is_filler = np.zeros_like(ids, dtype=bool)
    is_filler[:, 2:] = np.cumsum(ids[:, 1:-1] == 1, axis=1) > 0
    scores = their_scores(task, decode(ids), decode(found.label_ids))
    scores["gen_len"] = ((ids > 0) & ~is_filler).sum(axis=1).mean()
    return scores | {"loss": found.metrics["test_loss"]}, decode(ids)


@pytest.mark.parametrize(
    ("task", "family", "flags"),
    [
        ("summarization", "t5", {"source_prefix": "go: ", "max_source_length": 6}),
        ("summarization", "t5", {"num_beams": 3, "generation_num_beams": 2}),
        ("summarization", "bart", {"val_max_target_length": 8, "pad_to_max_length": True}),
        ("summarization", "bart", {"generation_num_beams": 0}),
        ("translation", "t5", {"generation_max_length": 6, "ignore_pad_token_for_loss": False}),
        ("translation", "t5", {"generation_num_beams": 4, "forced_bos_token": "▁red"}),
        ("translation", "bart", {"pad_to_max_length": True, "ignore_pad_token_for_loss": False}),
        ("translation", "bart", {"num_beams": 3}),
    ],
)
def test_scores_loss_and_texts_are_those_of_transformers(models, tmp_path, task, family, flags):
    flags = {"max_source_length": 20, "max_target_length": 14} | flags
    expected, texts = their_run(task, models[family], tmp_path, flags)
    assert len(set(texts)) > 1 or "forced_bos_token" in flags
    assert all(value > 0 for value in expected.values())
    file = write_rows(tmp_path / "rows.jsonl", rows_for(task, PAIRS))
    flags |= {"validation_file": file, "test_file": file, "do_eval": True, "do_predict": True}
    # Padding that counts in the loss depends on the batches. Nothing else does.
    size = 4 if flags.get("ignore_pad_token_for_loss", True) else len(PAIRS)
    flags |= {"per_device_eval_batch_size": size, "pad_on_batch_axis": True}
    run(task, models[family], tmp_path, predict_with_generate=True, **flags)
    assert predictions(tmp_path) == [text.replace("\n", " ") for text in texts]
    for step in ("eval", "predict"):
        ours = {name: results(tmp_path)[f"{step}_{name}"] for name in expected}
        assert ours == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("task", "unlabelled"),
    [("summarization", {"article": "dog dog"}), ("translation", {"translation": {"en": "dog"}})],
)
def test_without_generation_there_is_a_loss_and_still_predictions(
    models, tmp_path, task, unlabelled
):
    file = write_rows(tmp_path / "rows.jsonl", rows_for(task, PAIRS))
    flags = {"train_file": file, "validation_file": file, "max_steps": 2, "max_source_length": 8}
    flags |= {"do_train": True, "do_eval": True, "do_predict": True, "max_predict_samples": 3}
    flags["test_file"] = write_rows(tmp_path / "test.jsonl", [unlabelled] * 4)
    said = run(task, models["t5"], tmp_path, max_target_length=12, **flags)
    assert "t5-tiny expects to be told its task" in said
    assert "sources were cut to 8 tokens" in said
    found = results(tmp_path)
    assert {"train_loss", "eval_loss", "predict_gen_len"} <= set(found)
    assert not [key for key in found if "rouge" in key or "bleu" in key or key == "eval_gen_len"]
    assert len(predictions(tmp_path)) == 3


def test_rows_without_a_text_are_left_out_but_keep_their_prediction(models, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("id,short,long\n1,dog runs,dog dog\n2,,red red\n3,it,\n")
    flags = {"validation_file": file, "test_file": file, "do_eval": True, "do_predict": True}
    flags |= {"text_column": "long", "summary_column": "short", "source_prefix": ""}
    said = run("summarization", models["t5"], tmp_path, **flags)
    assert "2 of 3 rows lack a text, so they are left out" in said
    assert "expects to be told" not in said
    assert results(tmp_path)["eval_samples"] == 1
    assert len(predictions(tmp_path)) == 3


GOOD = {"a": "dog", "b": "red", "translation": {"en": "dog", "de": "red"}}


@pytest.mark.parametrize(
    ("task", "rows", "flags", "words"),
    [
        ("summarization", [], {}, ["rows.jsonl"]),
        ("summarization", [{"a": "dog"}], {}, ["rows.jsonl", "--summary_column"]),
        ("summarization", [GOOD], {"text_column": "b"}, ["--summary_column"]),
        ("summarization", [GOOD], {"text_column": "story"}, ["rows.jsonl", "story"]),
        ("summarization", [{"a": "dog", "b": ""}], {}, ["rows.jsonl", "no row has both"]),
        ("summarization", [GOOD], {"forced_bos_token": "de_DE"}, ["--forced_bos_token", "de_DE"]),
        ("translation", [{"a": "dog"}], {}, ["rows.jsonl", "translation"]),
        ("translation", [GOOD, {"translation": {"en": "it"}}], {}, ["line 2", '"de"']),
        ("translation", [{"translation": {"en": ["a", "b"], "de": "c"}}], {}, ["line 1", "list"]),
        ("translation", [GOOD], {"source_lang": "fr_XX"}, ["line 1", '"fr"']),
    ],
)
def test_bad_input_is_refused_before_training(models, tmp_path, task, rows, flags, words):
    file = write_rows(tmp_path / "rows.jsonl", rows)
    said = run(task, models["t5"], tmp_path, 1, do_train=True, train_file=file, **flags)
    assert all(word in said for word in words), said
    assert not (tmp_path / "out").exists()


def test_a_model_that_cannot_do_the_task_is_refused_before_training(models, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", [GOOD])
    flags = {"do_train": True, "train_file": file, "predict_with_generate": True}
    changed = shutil.copytree(models["t5"], tmp_path / "changed")
    settings = {"decoder_start_token_id": 0, "suppress_tokens": [5]}
    (changed / "generation_config.json").write_text(json.dumps(settings))
    assert "suppress_tokens" in run("translation", changed, tmp_path, 1, **flags)
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=40)
    transformers.GPT2LMHeadModel(config).save_pretrained(changed)
    assert "gpt2" in run("summarization", changed, tmp_path, 1, **flags)
    assert not (tmp_path / "out").exists()


def test_lengths_stay_within_the_models_positions(models, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", rows_for("translation", [("dog " * 50, "it " * 50)]))
    flags = {"do_eval": True, "validation_file": file, "predict_with_generate": True}
    said = run("translation", models["bart"], tmp_path, **flags)
    assert "1 sources were cut to 32 tokens, and 1 targets to 32" in said
    assert results(tmp_path)["eval_gen_len"] <= 32


def test_an_id_is_not_taken_for_the_text(models, tmp_path):
    rows = [{"id": "r1"} | row | {"year": 2} for row in rows_for("summarization", PAIRS)]
    file = write_rows(tmp_path / "a.jsonl", rows)
    said = run("summarization", models["t5"], tmp_path, do_eval=True, validation_file=file)
    assert 'The texts are in "article", and their summaries in "gist"' in said
