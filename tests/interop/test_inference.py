"""Strings in, labels or embeddings out, and the example that fine-tunes, on tiny models."""

import csv
import json
import random
import subprocess

import pytest
import torch
import transformers
from binding import BUILD, ROOT, ffi
from inferring import classify, embed, pooled_by_torch
from pretrained import assert_close, perturbed

WORDS = ["the", "a", "film", "plot", "was", "is", "very", "good", "fine", "bad", "dull", "été"]
TEXTS = ["the film was good", "bad", "", "very " * 40 + "dull", "Été is FINE", "a plot"]


def save_tiny(folder, head, lower=True, **options):
    tokens = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", *WORDS]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=lower, strip_accents=False)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        num_hidden_layers=1,
        max_position_embeddings=16,
        pad_token_id=3,
        **sizes,
        **options,
    )
    model = perturbed(getattr(transformers, f"Bert{head}")(config))
    model.save_pretrained(folder)
    return model, tokenizer


def assert_like_pipeline(results, folder, inputs):
    pipeline = transformers.pipeline("text-classification", folder, top_k=None)
    all_expected = pipeline(inputs, truncation=True, max_length=16)
    for (label, probabilities), expected in zip(results, all_expected, strict=True):
        assert label == expected[0]["label"]
        scores = {item["label"]: item["score"] for item in expected}
        names = pipeline.model.config.id2label
        assert probabilities == pytest.approx([scores[names[i]] for i in sorted(names)], abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"id2label": {0: "no", 1: "peut-être", 2: "yes"}},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1, "problem_type": "regression"},
        {"num_labels": 1},
    ],
    ids=["one label", "several labels", "regression", "one class"],
)
def test_classifying_is_as_in_the_pipeline(tk, tmp_path, options):
    save_tiny(tmp_path, "ForSequenceClassification", **options)
    ours = tk.from_pretrained(tmp_path)
    assert_like_pipeline(classify(tk, ours, TEXTS, batch_size=4), tmp_path, TEXTS)
    seconds = [text or "a" for text in reversed(TEXTS)]
    pairs = [{"text": a, "text_pair": b} for a, b in zip(TEXTS, seconds, strict=True)]
    assert_like_pipeline(classify(tk, ours, TEXTS, seconds), tmp_path, pairs)


def describe_pooling(folder, pooling, modules=("Transformer", "Pooling"), **config):
    listed = [
        {"path": f"{i}_{name}" if i else "", "type": f"sentence_transformers.models.{name}"}
        for i, name in enumerate(modules)
    ]
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "sentence_bert_config.json").write_text(json.dumps(config))


def test_embeddings_follow_the_files(tk, tmp_path):
    model, tokenizer = save_tiny(tmp_path, "Model", lower=False)
    pooled = pooled_by_torch(model, tokenizer, TEXTS, 16)
    found = embed(tk, tk.from_pretrained(tmp_path), TEXTS, batch_size=4)
    assert_close(found, pooled["mean_tokens"], "the default")

    describe_pooling(tmp_path, {f"pooling_mode_{mode}": True for mode in pooled})
    found = embed(tk, tk.from_pretrained(tmp_path), TEXTS)
    assert_close(found, torch.cat(list(pooled.values()), 1), "all modes")

    modules = ("Transformer", "Pooling", "Normalize")
    describe_pooling(
        tmp_path, {"pooling_mode": "cls"}, modules, max_seq_length=5, do_lower_case=True
    )
    tk.save_model(tk.from_pretrained(tmp_path).model, tmp_path / "saved")
    first = pooled_by_torch(model, tokenizer, [text.lower() for text in TEXTS], 5)["cls_token"]
    found = embed(tk, tk.from_pretrained(tmp_path / "saved"), TEXTS)
    assert_close(found, torch.nn.functional.normalize(first), "after saving")


def test_what_is_not_implemented_fails_by_name(tk, tmp_path):
    save_tiny(tmp_path, "Model")
    describe_pooling(tmp_path, {}, ("Transformer", "Pooling", "Dense"))
    with pytest.raises(RuntimeError, match=r"sentence_transformers\.models\.Dense"):
        embed(tk, tk.from_pretrained(tmp_path), TEXTS)
    describe_pooling(tmp_path, {"pooling_mode": "median"})
    with pytest.raises(RuntimeError, match="not implemented: median"):
        embed(tk, tk.from_pretrained(tmp_path), TEXTS)


def test_a_tables_batches_are_the_tokenizers(tk, tmp_path):
    _, tokenizer = save_tiny(tmp_path, "Model")
    firsts, seconds = TEXTS, [text or "a" for text in reversed(TEXTS)]
    with (tmp_path / "pairs.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([("a", "b"), *zip(firsts, seconds, strict=True)])
    path = ffi.new("char[]", bytes(tmp_path / "pairs.csv"))
    dataset = tk.tokenized_dataset(
        source={"path": path}, tokenizer=tk.load_tokenizer(tmp_path), pair_column="b", max_length=12
    )
    batch = ffi.new("tk_batch *")
    assert tk.next_batch(tk.loader_create(dataset=dataset), batch)
    expected = tokenizer(firsts, seconds, padding=True, truncation=True, max_length=12)
    for name, values in expected.items():
        assert tk.torch(tk.get(batch, name.replace("input_ids", "input"))).tolist() == values


def test_the_example_learns_and_saves_what_transformers_loads(tmp_path):
    assert len((ROOT / "examples/fine_tune.c").read_text().splitlines()) < 50
    torch.manual_seed(0)
    rng = random.Random(0)
    save_tiny(tmp_path / "base", "ForMaskedLM")
    with (tmp_path / "train.csv").open("w") as file:
        rows = csv.writer(file)
        rows.writerow(["text", "label"])
        for word, label in [("good", "praise"), ("bad", "blame"), ("plot", "None")] * 60:
            rows.writerow([" ".join([*rng.sample(WORDS[:3], rng.randint(0, 3)), word]), label])
    flags = {
        "model_name_or_path": tmp_path / "base",
        "train_file": tmp_path / "train.csv",
        "output_dir": tmp_path / "out",
        "learning_rate": 0.01,
        "num_train_epochs": 10,
        "text": "the film good",
    }
    command = [BUILD / "fine_tune", *(f"--{name}={value}" for name, value in flags.items())]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out/all_results.json").read_text())["eval_accuracy"] > 0.9
    (expected,) = transformers.pipeline("text-classification", tmp_path / "out")(flags["text"])
    assert f"the film good: praise ({expected['score']:.3f})" in done.stdout
    assert expected["label"] == "praise"
