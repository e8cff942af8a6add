"""run_glue, run_swag and run_ner on tiny checkpoints, beside `transformers` on the same rows."""

import csv
import json
import random
import subprocess

import numpy as np
import pytest
import tokenizers
import torch
from binding import BUILD
from pretrained import perturbed, transformers
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics

WORDS = ["a", "cat", "cats", "dog", "dogs", "runs", "sat", "on", "the", "mats", "red", "running"]
PIECES = ["a", "cat", "dog", "run", "sat", "on", "the", "mat", "red", "##s", "##ning", "/"]
TAGS = ["O", "I-PER", "B-LOC", "B-PER", "I-LOC"]  # not in sorted order
ROWS = 21
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 16, "max_position_embeddings": 40, "initializer_range": 0.5}


def bert_tokenizer():
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *PIECES]
    return transformers.BertTokenizer(vocab={name: i for i, name in enumerate(names)})


def roberta_tokenizer(**options):
    trained = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    text = [" ".join(WORDS)] * 2
    trained.train_from_iterator(text, 280, show_progress=False, special_tokens=specials)
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    return transformers.RobertaTokenizer(vocab=model["vocab"], merges=merges, **options)


def checkpoint(folder, head, names=None, family="Bert", **config):
    torch.manual_seed(1)
    tokenizer = bert_tokenizer() if family == "Bert" else roberta_tokenizer()
    if names:
        config["id2label"] = dict(enumerate(names))
    config = getattr(transformers, f"{family}Config")(vocab_size=len(tokenizer), **SIZES, **config)
    model = perturbed(getattr(transformers, family + head)(config))
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    return model, tokenizer


def write(path, rows):
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def start(program, folder, *flags):
    command = [BUILD / program, "--model_name_or_path", folder / "model", "--threads", 1]
    command += ["--output_dir", folder / "out", "--overwrite_output_dir", *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def run(program, folder, *flags):
    done = start(program, folder, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "out/all_results.json").read_text()), done.stderr


def score(program, folder, file, *flags):
    files = ["--validation_file", file, "--test_file", file]
    return run(program, folder, "--do_eval", "--do_predict", *files, *flags)


def predictions(folder, name="predict_results.txt"):
    with (folder / "out" / name).open(newline="") as file:
        return list(csv.reader(file, delimiter="\t"))


def assert_scores(results, **expected):
    for name, value in expected.items():
        assert results[f"eval_{name}"] == pytest.approx(float(value), abs=1e-4), name


def sentence(rng, longest=7):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, longest)))


def text_rows(columns, labels):
    rng = random.Random(0)
    return [
        {**{name: sentence(rng) for name in columns}, "label": labels[i % len(labels)]}
        for i in range(ROWS)
    ]


@torch.no_grad()
def classified(model, tokenizer, rows, columns, labels, limit=40):
    texts = [[row[name] for row in rows] for name in columns]
    batch = tokenizer(*texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    return model(**batch, labels=torch.tensor(labels))


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_glue_task_of_pairs(tmp_path, family):
    names = ["not_equivalent", "equivalent"]
    model, tokenizer = checkpoint(tmp_path, "ForSequenceClassification", family=family)
    rows = text_rows(["sentence1", "sentence2"], [0, 1, 1])
    labels = [row["label"] for row in rows]
    theirs = classified(model, tokenizer, rows, ["sentence1", "sentence2"], labels, 12)
    guesses = theirs.logits.argmax(1)
    test = write(tmp_path / "test.jsonl", [{**row, "label": -1, "idx": 9} for row in rows])
    flags = ["--task_name", "mrpc", "--max_seq_length", 12, "--test_file", test]
    results, said = score("run_glue", tmp_path, write(tmp_path / "v.csv", rows), *flags)
    accuracy, f1 = metrics.accuracy_score(labels, guesses), metrics.f1_score(labels, guesses)
    assert_scores(results, loss=theirs.loss, accuracy=accuracy, f1=f1)
    assert_scores(results, combined_score=(accuracy + f1) / 2)
    assert "predict_accuracy" not in results
    lines = [["index", "prediction"]] + [[str(i), names[g]] for i, g in enumerate(guesses)]
    assert predictions(tmp_path, "predict_results_mrpc.txt") == lines
    cut = sum(len(tokenizer(row["sentence1"], row["sentence2"]).input_ids) > 12 for row in rows)
    assert f"Rows cut to 12 tokens: {2 * cut}." in said


def test_a_checkpoint_keeps_its_order_of_glues_classes(tmp_path):
    names = ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"]
    model, tokenizer = checkpoint(tmp_path, "ForSequenceClassification", names)
    rows = text_rows(["premise", "hypothesis"], [0, 0, 1, 2])
    labels = [2 - row["label"] for row in rows]
    theirs = classified(model, tokenizer, rows, ["premise", "hypothesis"], labels)
    flags = ["--task_name", "mnli", "--pad_to_max_length"]
    results, _ = score("run_glue", tmp_path, write(tmp_path / "v.jsonl", rows), *flags)
    assert_scores(results, loss=theirs.loss)
    ours = [line[1] for line in predictions(tmp_path, "predict_results_mnli.txt")[1:]]
    assert ours == [names[guess].lower() for guess in theirs.logits.argmax(1)]


def test_floats_mean_regression(tmp_path):
    model, tokenizer = checkpoint(tmp_path, "ForSequenceClassification", num_labels=1)
    rows = text_rows(["sentence1", "sentence2"], [0.5, 4.0, -1.0, 2.25])
    labels = [row["label"] for row in rows]
    theirs = classified(model, tokenizer, rows, ["sentence1", "sentence2"], labels)
    values = theirs.logits[:, 0].numpy()
    file = write(tmp_path / "v.csv", rows)
    assert_scores(score("run_glue", tmp_path, file, "--train_file", file)[0], mse=theirs.loss)
    ours = [float(line[1]) for line in predictions(tmp_path)[1:]]
    np.testing.assert_allclose(ours, values, atol=6e-4)
    results, _ = score("run_glue", tmp_path, file, "--task_name", "stsb")
    pearson, spearman = stats.pearsonr(values, labels)[0], stats.spearmanr(values, labels)[0]
    assert_scores(results, pearson=pearson, spearmanr=spearman)
    assert_scores(results, combined_score=(pearson + spearman) / 2)


@pytest.mark.parametrize(
    ("flag", "weights"), [("balanced", [21 / 33, 21 / 15, 21 / 15]), ("y=3,z=0.5", [1, 3, 0.5])]
)
def test_a_table_of_ones_own(tmp_path, flag, weights):
    model, tokenizer = checkpoint(tmp_path, "ForSequenceClassification", list("xyz"))
    rows = text_rows(["title", "body"], list("xyxz"))
    rows = [{"key": f'r\t"{i}', "kind": row.pop("label"), **row} for i, row in enumerate(rows)]
    labels = ["xyz".index(row["kind"]) for row in rows]
    joined = [{"text": f"{row['title']} / {row['body']}"} for row in rows]
    logits = classified(model, tokenizer, joined, ["text"], labels).logits
    file = write(tmp_path / "v.csv", rows)
    flags = ["--text_column_names", "title,body", "--text_column_delimiter", " / "]
    flags += ["--label_column_name", "kind", "--id_column_name", "key", "--train_file", file]
    flags += ["--class_weights", flag, "--metric_name", "roc_auc,f1,matthews_correlation"]
    results, _ = score("run_glue", tmp_path, file, *flags)
    guesses = logits.argmax(1)
    assert_scores(
        results,
        loss=torch.nn.CrossEntropyLoss(torch.tensor(weights))(logits, torch.tensor(labels)),
        f1=metrics.f1_score(labels, guesses, average="macro"),
        roc_auc=metrics.roc_auc_score(labels, logits.softmax(1), multi_class="ovr"),
        matthews_correlation=metrics.matthews_corrcoef(labels, guesses),
    )
    lines = [[row["key"], "xyz"[guess]] for row, guess in zip(rows, guesses, strict=True)]
    assert predictions(tmp_path) == [["key", "prediction"], *lines]


@pytest.mark.parametrize("separator", [None, ";"])
def test_several_labels_a_row(tmp_path, separator):
    checkpoint(tmp_path, "Model", problem_type="single_label_classification")
    sets = [["x"], ["z", "x"], [], ["y"]]
    rows = text_rows(["text"], [";".join(names) for names in sets] if separator else sets)
    file = write(tmp_path / "v.csv", [{"id": 100 + i, **row} for i, row in enumerate(rows)])
    flags = ["--label_separator", separator] if separator else []
    training = ["--do_train", "--train_file", file, "--max_steps", 2, "--class_weights", "balanced"]
    results, _ = score("run_glue", tmp_path, file, *training, *flags)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    assert model.config.problem_type == "multi_label_classification"
    labels = np.float32([[name in sets[i % 4] for name in "xyz"] for i in range(ROWS)])
    logits = classified(model, bert_tokenizer(), rows, ["text"], labels).logits
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(ROWS / labels.sum(0) - 1))
    f1 = metrics.f1_score(labels, logits > 0, average="micro")
    assert_scores(results, loss=loss(logits, torch.tensor(labels)), f1=f1)
    chosen = [[name for name, x in zip("xyz", row, strict=True) if x > 0] for row in logits]
    cells = [(";".join if separator else json.dumps)(names) for names in chosen]
    assert predictions(tmp_path)[1:] == [[str(100 + i), cell] for i, cell in enumerate(cells)]


def test_the_split_keeps_each_classs_share(tmp_path):
    model, _ = checkpoint(tmp_path, "ForSequenceClassification")
    model.classifier.bias.data[0] = 100  # so accuracy is the share of the first class
    model.save_pretrained(tmp_path / "model")
    rows = [{"text": "a cat", "label": int(i >= 80)} for i in range(100)]
    flags = ["--do_eval", "--train_file", write(tmp_path / "t.csv", rows)]
    for more, held_out in [([], 10), (["--validation_split_percentage", 25, "--seed", 1], 25)]:
        assert_scores(run("run_glue", tmp_path, *flags, *more)[0], samples=held_out, accuracy=0.8)


@pytest.mark.parametrize(("family", "choices"), [("Bert", 4), ("Roberta", 3)])
@torch.no_grad()
def test_swag(tmp_path, family, choices):
    model, tokenizer = checkpoint(tmp_path, "ForMultipleChoice", family=family)
    endings = [f"ending{i}" for i in range(choices)]
    rows = text_rows(["sent1", "sent2", *endings], range(choices))
    for row in rows[::2]:
        row["sent2"] = ""
    pairs = [(row["sent1"], f"{row['sent2']} {row[name]}") for row in rows for name in endings]
    batch = tokenizer(pairs, padding=True, truncation=True, max_length=20, return_tensors="pt")
    labels = torch.tensor([row["label"] for row in rows])
    theirs = model(**{name: x.view(ROWS, choices, -1) for name, x in batch.items()}, labels=labels)
    guesses = theirs.logits.argmax(1)
    test = write(tmp_path / "test.csv", [{**row, "label": -1} for row in rows])
    flags = ["--max_seq_length", 20, "--test_file", test, "--pad_to_max_length", choices == 3]
    results, said = score("run_swag", tmp_path, write(tmp_path / "v.csv", rows), *flags)
    assert_scores(results, loss=theirs.loss, accuracy=metrics.accuracy_score(labels, guesses))
    assert [int(line[1]) for line in predictions(tmp_path)[1:]] == guesses.tolist()
    assert said.count("Questions cut to 20 tokens") == 1


def tagged_rows(longest):
    rng = random.Random(0)
    sentences = [sentence(rng, longest).split() for _ in range(ROWS)]
    return [{"tokens": words, "ner_tags": rng.choices(TAGS, k=len(words))} for words in sentences]


@torch.no_grad()
def tagged(model, tokenizer, rows, limit=38, all_tokens=False):
    """The loss, and for each sentence the true and the predicted tags of its scored tokens."""
    options = {"padding": True, "truncation": True, "max_length": limit, "return_tensors": "pt"}
    batch = tokenizer([row["tokens"] for row in rows], is_split_into_words=True, **options)
    labels = torch.full_like(batch.input_ids, -100)
    for i, row in enumerate(rows):
        for k, name in enumerate(row["ner_tags"]):
            if span := batch.word_to_tokens(i, k):
                if all_tokens:
                    labels[i, span.start : span.end] = TAGS.index(name.replace("B-", "I-"))
                labels[i, span.start] = TAGS.index(name)
    result = model(**batch, labels=labels)
    names = [
        [[TAGS[k] for k in row[kept]] for row, kept in zip(classes, labels >= 0, strict=True)]
        for classes in (labels, result.logits.argmax(2))
    ]
    return result.loss, *names


def tag_lines(folder):
    return [line.split() for line in (folder / "out/predictions.txt").read_text().splitlines()]


@pytest.mark.parametrize(("family", "form"), [("Bert", "jsonl"), ("Roberta", "csv")])
def test_ner(tmp_path, family, form):
    model, tokenizer = checkpoint(tmp_path, "ForTokenClassification", TAGS, family)
    if family == "Roberta":
        tokenizer = roberta_tokenizer(add_prefix_space=True)
    rows = tagged_rows(7)
    loss, true, guessed = tagged(model, tokenizer, rows)
    file = write(tmp_path / f"v.{form}", rows)
    results, _ = score("run_ner", tmp_path, file, "--train_file", file)
    for name in ["precision", "recall", "f1", "accuracy"]:
        assert_scores(results, **{name: getattr(seqeval, f"{name}_score")(true, guessed)})
    assert_scores(results, loss=loss)
    assert tag_lines(tmp_path) == guessed


def test_ner_with_numbers_all_tokens_and_scores_by_type(tmp_path):
    model, tokenizer = checkpoint(tmp_path, "ForTokenClassification", TAGS)
    rows, order = tagged_rows(9), sorted(TAGS)
    loss, true, guessed = tagged(model, tokenizer, rows, 10, all_tokens=True)
    numbered = [{"w": row["tokens"], "t": list(map(order.index, row["ner_tags"]))} for row in rows]
    flags = ["--label_all_tokens", "--return_entity_level_metrics", "--max_seq_length", 10]
    file = write(tmp_path / "v.jsonl", numbered)
    results, said = score("run_ner", tmp_path, file, *flags, "--tag_names", *order)
    people = seqeval.classification_report(true, guessed, output_dict=True, zero_division=0)["PER"]
    assert_scores(results, loss=loss, overall_f1=seqeval.f1_score(true, guessed))
    assert_scores(results, PER_f1=people["f1-score"], PER_number=people["support"])
    assert "eval_f1" not in results
    assert "Sentences cut to 10 tokens" in said
    assert "as the checkpoint numbers them" not in said
    assert score("run_ner", tmp_path, file)[1].count("as the checkpoint numbers them") == 1


def test_ner_tags_every_word(tmp_path):
    model, tokenizer = checkpoint(tmp_path, "ForTokenClassification", TAGS)
    pieces = [["a", "cats", "sat"], ["on", "the", "mats"], ["red"]]  # of four tokens at most
    rows = [{"tokens": words, "ner_tags": ["O"] * len(words)} for words in pieces]
    _, _, guessed = tagged(model, tokenizer, rows)
    long = [word for words in pieces for word in words]
    sentences = [long, [], ["\u200b", "red", "\u200b"], ["a", "a", "a", "cats", "a"], ["a"]]
    file = write(tmp_path / "t.jsonl", [{"id": 1, "tokens": words} for words in sentences])
    flags = ["--max_seq_length", 6, "--per_device_eval_batch_size", 2, "--max_predict_samples", 4]
    run("run_ner", tmp_path, "--do_predict", "--test_file", file, *flags)
    lines = tag_lines(tmp_path)
    assert lines[:3] == [[tag for tags in guessed for tag in tags], [], ["O", guessed[2][0], "O"]]
    assert [len(line) for line in lines[3:]] == [5]


def test_tags_that_mark_no_entities_get_accuracy(tmp_path):
    checkpoint(tmp_path, "Model")
    file = write(tmp_path / "t.csv", [{"tokens": "a cat", "pos_tags": "DET NOUN"}] * 2)
    flags = ["--do_train", "--train_file", file, "--task_name", "pos", "--learning_rate", 0.05]
    results, said = score("run_ner", tmp_path, file, *flags, "--max_steps", 20)
    assert_scores(results, accuracy=1)
    assert "only accuracy" in said
    assert tag_lines(tmp_path) == [["DET", "NOUN"]] * 2


TEXTS = "text,label\na cat,x\na dog,y\n"
CHOICES = "sent1,ending0,ending1,label\na,cat,dog,1\n"
TAGGED = "tokens,ner_tags\na cat,O B-PER\n"
TRAINING = {"run_glue": TEXTS, "run_swag": CHOICES, "run_ner": TAGGED}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    checkpoint(folder, "Model")
    return folder


@pytest.mark.parametrize(
    ("program", "validation", "flags", "words"),
    [
        *[(program, "", [], ["v.csv"]) for program in TRAINING],
        ("run_glue", "text,kind\na,x\n", [], ["v.csv", '"label"']),
        ("run_glue", "body,label\na,x\n", [], ["v.csv", '"text"']),
        ("run_glue", TEXTS + "a,\n", [], ["v.csv", "line 4", "label is missing"]),
        ("run_glue", TEXTS + ",x\n", [], ["v.csv", "line 4", '"text" is missing']),
        ("run_glue", TEXTS + "a,new\n", [], ["v.csv", "line 4", '"new"']),
        ("run_glue", TEXTS, ["--do_regression"], ["t.csv", "line 2", "no number"]),
        ("run_glue", TEXTS, ["--task_name", "sst3"], ["sst3", "sst2"]),
        ("run_glue", TEXTS, ["--metric_name", "mse"], ['"mse"', "accuracy"]),
        ("run_glue", TEXTS, ["--class_weights", "w=2"], ['"w"', "class weights"]),
        ("run_glue", TEXTS, ["--id_column_name", "key"], ['"key"']),
        ("run_swag", "sent1,ending0,label\na,cat,0\n", [], ["v.csv", '"ending1"']),
        ("run_swag", CHOICES + "a,cat,,0\n", [], ["line 3", '"ending1" is missing']),
        ("run_swag", CHOICES + "a,cat,dog,2\n", [], ["line 3", "from 0 to 1"]),
        ("run_ner", "tokens,kind\na,O\n", [], ["v.csv", '"ner_tags"']),
        ("run_ner", TAGGED + "a cat,O\n", [], ["line 3", "2 words, but 1 tags"]),
        ("run_ner", TAGGED + ",O\n", [], ["line 3", '"tokens" is missing']),
        ("run_ner", TAGGED + "a,B-NEW\n", [], ["v.csv", "line 3", '"B-NEW"']),
    ],
)
def test_bad_input_is_refused_before_training(base, program, validation, flags, words):
    (base / "t.csv").write_text(TRAINING[program])
    (base / "v.csv").write_text(validation)
    files = ["--train_file", base / "t.csv", "--validation_file", base / "v.csv"]
    done = start(program, base, "--do_train", "--do_eval", *files, *flags)
    assert done.returncode == 1, done.stderr
    assert all(word in done.stderr.splitlines()[-1] for word in words), done.stderr
    assert not (base / "out/model.safetensors").exists()


@pytest.mark.parametrize("program", TRAINING)
def test_a_model_of_the_wrong_kind_is_refused(tmp_path, program):
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES)
    transformers.ViTModel(config).save_pretrained(tmp_path / "model")
    (tmp_path / "t.csv").write_text(TRAINING[program])
    done = start(program, tmp_path, "--do_train", "--train_file", tmp_path / "t.csv")
    assert done.returncode == 1
    assert "vit" in done.stderr.splitlines()[-1].lower()


def test_row_numbers_are_no_text_and_floats_get_a_notice(tmp_path):
    checkpoint(tmp_path, "ForSequenceClassification", ["only"])
    rows = [{"text": word, "label": f"{i % 2}.0"} for i, word in enumerate(WORDS)]
    plain = write(tmp_path / "plain.csv", rows)
    numbered = write(tmp_path / "pandas.csv", [{"": i} | row for i, row in enumerate(rows)])
    expected, _ = score("run_glue", tmp_path, plain)
    results, said = score("run_glue", tmp_path, numbered, "--train_file", numbered)
    assert results["eval_loss"] == expected["eval_loss"]
    assert "this is regression" in said
    score("run_glue", tmp_path, plain, "--task_name", "STSB", "--text_column_names", "text")
    assert len(predictions(tmp_path, "predict_results_stsb.txt")) == len(rows) + 1


def test_ner_passes_over_an_id(tmp_path):
    checkpoint(tmp_path, "ForTokenClassification", TAGS)
    row = {"id": "r1", "words": ["a", "cat"], "tags": ["O", "B-PER"]}
    results, _ = score("run_ner", tmp_path, write(tmp_path / "a.jsonl", [row]))
    assert results["eval_loss"] > 0
    assert [len(line) for line in tag_lines(tmp_path)] == [2]


def test_new_classes_are_listed(tmp_path):
    checkpoint(tmp_path, "Model")
    rows = write(tmp_path / "a.csv", [{"text": "cat", "label": x} for x in ["1", "NA", "0"]])
    _, said = score("run_glue", tmp_path, rows, "--train_file", rows)
    assert "the 3 classes are: 0, 1, NA" in said


def test_a_choice_may_have_blanks_around_it(tmp_path):
    checkpoint(tmp_path, "ForMultipleChoice")
    row = {"sent1": "a", "ending0": "cat", "ending1": "dog"}
    rows = write(tmp_path / "a.csv", [row | {"label": " 0 "}, row | {"label": "1.0"}])
    assert score("run_swag", tmp_path, rows)[0]["eval_accuracy"] == 0.5
