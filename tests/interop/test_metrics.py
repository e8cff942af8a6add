"""The metrics on numbers, against scikit-learn, scipy and seqeval."""

import json
import os
from collections.abc import Iterator

import numpy as np
import pytest
import torch
from binding import ROOT, Context, ffi, lib, to_c
from scipy import special, stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

CONLL = ROOT / os.environ.get("DATA", "../shared/data") / "conll2003" / "test.jsonl"
SCORES = ("precision", "recall", "f1")
pytestmark = pytest.mark.filterwarnings("ignore")  # the references warn of degenerate cases


@pytest.fixture
def tk() -> Iterator[Context]:
    context = Context(threads=1)
    yield context
    context.destroy()


def near(value, tolerance=1e-12):
    return pytest.approx(value, rel=tolerance, abs=tolerance, nan_ok=True)


def feed(tk, metric, output, target):
    """Updates the metric in uneven batches, one of them empty, and returns its first value."""
    count = len(target)
    cuts = sorted([0, 0, min(1, count), count // 3, count * 3 // 4, count])
    for first, end in zip(cuts, cuts[1:], strict=False):
        batch, outputs = ffi.new("tk_batch *"), ffi.new("tk_batch *")
        tk.put(batch, "target", tk.tensor(torch.from_numpy(target[first:end])))
        tk.put(outputs, "output", tk.tensor(torch.from_numpy(output[first:end])))
        tk.metric_update(metric, batch, outputs)
        value = tk.metric_value(metric, ffi.NULL)  # reading must not disturb what follows
    return value


def classified(classes, case, rows=200):
    """Logits with many ties, their labels, and both again without the ignored rows."""
    rng = np.random.default_rng(classes)
    labels = rng.integers(classes, size=rows)
    if case == "one class":
        labels[:] = 0
    logits = rng.normal(size=(rows, classes)) + np.eye(classes)[labels]
    logits = (np.round(logits * 2) / 2).astype(np.float32)
    if case == "constant":
        logits[:] = 0.1
    if case == "unseen class":
        labels[labels == classes - 1] = 0
        logits[:, -1] = -9
    kept = rng.random(rows) > 0.2
    return logits, np.where(kept, labels, -100), logits[kept].astype(np.float64), labels[kept]


def check_f1(tk, output, target, truth, guesses, classes, averages):
    for average in averages:
        metric = tk.f1(classes=classes, average=getattr(lib, f"TK_AVERAGE_{average.upper()}"))
        feed(tk, metric, output, target)
        theirs = sklearn.precision_recall_fscore_support(truth, guesses, average=average)
        assert [tk.metric_value(metric, name) for name in SCORES] == near(theirs[:3])


CASES = ["random", "one class", "constant", "unseen class"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("classes", [2, 5])
def test_one_label_a_row(tk, classes, case):
    output, target, logits, labels = classified(classes, case)
    guesses = logits.argmax(1)
    averages = ["micro", "macro", "weighted"] + ["binary"] * (classes == 2)
    check_f1(tk, output, target, labels, guesses, classes, averages)
    default = sklearn.f1_score(labels, guesses, average="binary" if classes == 2 else "macro")
    assert feed(tk, tk.f1(classes=classes), output, target) == near(default)
    matthews = sklearn.matthews_corrcoef(labels, guesses)
    assert feed(tk, tk.matthews(classes), output, target) == near(matthews)
    loss = -special.log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()
    assert feed(tk, tk.perplexity(), output, target) == near(np.exp(loss), 1e-5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("k", [1, 3, 5, 9])
def test_top_k_accuracy(tk, k, case):
    output, target, logits, labels = classified(5, case)
    # scikit-learn gives a tie to the higher class, so it sees the classes in reverse.
    theirs = sklearn.top_k_accuracy_score(4 - labels, logits[:, ::-1], k=k, labels=range(5))
    assert feed(tk, tk.top_k_accuracy(k), output, target) == near(theirs)


@pytest.mark.parametrize("case", CASES)
def test_roc_auc_of_two_classes(tk, case):
    output, target, logits, labels = classified(2, case)
    theirs = sklearn.roc_auc_score(labels, special.softmax(logits, 1)[:, 1])
    assert feed(tk, tk.roc_auc(), output, target) == near(theirs)
    assert feed(tk, tk.roc_auc(), output * 1024, target) == near(theirs)


@pytest.mark.parametrize("case", CASES)
def test_roc_auc_of_one_against_the_rest(tk, case):
    output, target, logits, labels = classified(3, case)
    odds = special.softmax(logits, 1)
    theirs = sklearn.roc_auc_score(labels, odds, multi_class="ovr", labels=range(3))
    assert feed(tk, tk.roc_auc(), output, target) == near(theirs)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_logit_a_row(tk, shape):
    output, target, logits, labels = classified(2, "random")
    output, target = output[:, 1].reshape(shape), target.astype(np.float32)
    guesses = (logits[:, 1] > 0).astype(int)
    check_f1(tk, output, target, labels, guesses, 2, ["binary", "macro"])
    matthews = sklearn.matthews_corrcoef(labels, guesses)
    assert feed(tk, tk.matthews(2), output, target) == near(matthews)
    area = sklearn.roc_auc_score(labels, logits[:, 1])
    assert feed(tk, tk.roc_auc(), output, target) == near(area)


@pytest.mark.parametrize("unused", [0, 1, 4])
def test_several_labels_a_row(tk, unused):
    rng = np.random.default_rng(unused)
    flags = rng.random((150, 4)) < 0.3
    flags[:, :unused] = False
    logits = np.round(rng.normal(size=flags.shape) + flags - 0.5).astype(np.float32)
    logits[:, 0] -= 9 * unused
    target = flags.astype(np.float32)
    target[:10] = -100
    check_f1(tk, logits, target, flags[10:], logits[10:] > 0, 4, ["micro", "macro", "weighted"])
    area = sklearn.roc_auc_score(flags[10:], logits[10:])
    assert feed(tk, tk.roc_auc(), logits, target) == near(area)


def test_tokens_and_pixels_count_as_rows(tk):
    output, target, _, _ = classified(3, "random")
    tokens = output.reshape(10, 20, 3)
    pixels = output.reshape(10, 4, 5, 3).transpose(0, 3, 1, 2)
    for make in (
        lambda: tk.f1(classes=3),
        lambda: tk.matthews(3),
        lambda: tk.top_k_accuracy(2),
        tk.roc_auc,
        tk.perplexity,
    ):
        flat = near(feed(tk, make(), output, target), 1e-6)
        assert feed(tk, make(), tokens, target.reshape(10, 20)) == flat
        assert feed(tk, make(), tokens.transpose(0, 2, 1), target.reshape(10, 20)) == flat
        assert feed(tk, make(), pixels, target.reshape(10, 4, 5)) == flat


@pytest.mark.parametrize("case", ["random", "ties", "offset", "constant", "nan", "two rows"])
def test_regression(tk, case):
    rng = np.random.default_rng(1)
    y = rng.normal(size=2 if case == "two rows" else 3000)
    x = y + rng.normal(size=y.shape)
    changed = {
        "ties": (np.round(x), np.round(y * 2)),
        "offset": (x + 1000, y - 1000),
        "constant": (x * 0 + 0.1, y),
        "nan": (np.append(x[1:], np.nan), y),
    }
    output, target = (v.astype(np.float32) for v in changed.get(case, (x, y)))
    x, y = output.astype(np.float64), target.astype(np.float64)
    error = np.nan if case == "nan" else sklearn.mean_squared_error(y, x)
    assert feed(tk, tk.mean_squared_error(), output[:, None], target) == near(error)
    pearson = near(stats.pearsonr(x, y).statistic, 1e-8 if case == "offset" else 1e-12)
    spearman = near(stats.spearmanr(x, y).statistic)
    for first, second in ((output, target), (target, output)):
        assert feed(tk, tk.pearson(), first, second) == pearson
        assert feed(tk, tk.spearman(), first, second) == spearman


def check_entities(tk, sentences, rng, wrong):
    """Guesses wrongly at a share of the tokens, and puts ignored ones between them."""
    tags = sorted({tag for sentence in sentences for tag in sentence})
    width = max(map(len, sentences)) + 5
    target = np.full((len(sentences), width), -100)
    for row, sentence in zip(target, sentences, strict=True):
        row[np.sort(rng.permutation(width)[: len(sentence)])] = [tags.index(t) for t in sentence]
    noise = rng.integers(len(tags), size=target.shape)
    guesses = np.where((rng.random(target.shape) < wrong) | (target < 0), noise, target)
    guessed = [[tags[i] for i in row[own >= 0]] for row, own in zip(guesses, target, strict=True)]

    texts = [to_c(tag) for tag in tags]
    metric = tk.entity_f1(tags=ffi.new("char *[]", texts), classes=len(tags), by_type=True)
    feed(tk, metric, np.eye(len(tags), dtype=np.float32)[guesses], target)
    accuracy = seqeval.accuracy_score(sentences, guessed)
    assert tk.metric_value(metric, "accuracy") == near(accuracy)
    report = seqeval.classification_report(sentences, guessed, output_dict=True)
    del report["macro avg"], report["weighted avg"]
    for kind, theirs in report.items():
        prefix = "" if kind == "micro avg" else f"{kind}_"
        ours = [tk.metric_value(metric, prefix + name) for name in SCORES]
        assert ours == near([theirs["precision"], theirs["recall"], theirs["f1-score"]])
        assert not prefix or tk.metric_value(metric, f"{prefix}number") == theirs["support"]
    return len(report) - 1


@pytest.mark.parametrize("wrong", [0, 0.2, 1])
@pytest.mark.parametrize(
    ("tags", "types"),
    [("O B-A I-A B-B I-B", 2), ("O B-A I-A E-A S-A B-X-Y I-X-Y E-X-Y S-X-Y", 2), ("B I O", 1)],
)
def test_entities_in_random_tags(tk, tags, types, wrong):
    rng = np.random.default_rng(2)
    sentences = [rng.choice(tags.split(), rng.integers(12)).tolist() for _ in range(200)]
    assert check_entities(tk, sentences, rng, wrong) == types


@pytest.mark.skipif(not CONLL.exists(), reason="DATA has no conll2003")
def test_entities_in_conll(tk):
    sentences = [json.loads(line)["ner_tags"] for line in CONLL.read_text().splitlines()]
    assert check_entities(tk, sentences, np.random.default_rng(3), 0.1) == 4
