"""The text metrics against rouge-score, sacrebleu, jiwer and TorchMetrics' SQuAD."""

import itertools
import json
import os
import random
import re
import string

import jiwer
import pytest
import sacrebleu
from binding import ROOT, ffi, lib
from rouge_score import rouge_scorer, tokenizers
from torchmetrics.functional.text.squad import _compute_f1_score, _normalize_text

DATA = ROOT / os.environ.get("DATA", "../shared/data")
ROUGE = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)
STEMS = tokenizers.DefaultTokenizer(use_stemmer=True)
WORDS = ["a", "An", "THE", "the", "cat", "Cats", "running", "runs", "it's", "3", "14", "1,000.5"]
ODD = [
    *string.punctuation,
    *".,-.,-079",
    *"\t\n\n\r\x0b\x1c\x1f\x85\xa0\u2003\u2028\u3000\u200b\ufeff",
    *"éÉßẞİ\u212aЖж²½\u0301«\u2019猫😀\udc80\udcff",  # the last two are bytes that are no UTF-8
    *["&amp;", "&quot;", "&lt;", "&gt;", "amp;", "lt;", "quot;", "<skipped>", "-\n", "  "],
]


def encode(text):
    return ffi.new("char[]", text.encode(errors="surrogateescape"))


def tally_of(tk, metric, examples):
    tally = ffi.new("tk_text_tally *", {"metric": metric})
    for prediction, references in examples:
        texts = [encode(text) for text in references]
        tk.tally_text(tally, encode(prediction), texts, len(texts))
    return tally


def scores(tk, metric, examples):
    found = tk.text_scores(tally_of(tk, metric, examples))
    items = (found.items[i] for i in range(found.count))
    return {ffi.string(item.name).decode(): item.value for item in items}


def percent(values):
    return 100 * sum(values) / len(values)


def squad_example(prediction, references, version):
    """TorchMetrics judges each pair. The versions' rules for empty answers are applied here."""
    if version == 2:
        references = [text for text in references if _normalize_text(text)] or [""]
    answer = _normalize_text(prediction)
    f1 = max(float(_compute_f1_score(prediction, text)) for text in references)
    return answer in map(_normalize_text, references), f1 if answer or version == 2 else 0


def check_squad(tk, examples):
    exact, f1 = zip(*(squad_example(*example, 1) for example in examples), strict=True)
    expected = {"exact_match": percent(exact), "f1": percent(f1)}
    assert scores(tk, lib.TK_METRIC_SQUAD, examples) == pytest.approx(expected, abs=1e-4), examples[
        0
    ]


def check_squad_v2(tk, examples):
    expected = {}
    for prefix, kinds in (("", (False, True)), ("HasAns_", (True,)), ("NoAns_", (False,))):
        if group := [squad_example(*e, 2) for e in examples if bool(e[1]) in kinds]:
            exact, f1 = zip(*group, strict=True)
            found = {"exact": percent(exact), "f1": percent(f1), "total": len(group)}
            expected |= {prefix + name: value for name, value in found.items()}
    assert scores(tk, lib.TK_METRIC_SQUAD_V2, examples) == pytest.approx(expected, abs=1e-4), (
        examples[0]
    )


def check_rouge(tk, examples):
    each = [ROUGE.score_multi(references, prediction) for prediction, references in examples]
    expected = {name: percent([one[name].fmeasure for one in each]) for name in each[0]}
    assert scores(tk, lib.TK_METRIC_ROUGE, examples) == pytest.approx(expected, abs=5.1e-5), (
        examples[0]
    )


def check_bleu(tk, examples):
    streams = list(itertools.zip_longest(*(references for _, references in examples)))
    bleu = sacrebleu.corpus_bleu([prediction for prediction, _ in examples], streams)
    tally = tally_of(tk, lib.TK_METRIC_BLEU, examples)
    assert list(tally.counts)[1:] == [*bleu.counts, *bleu.totals, bleu.ref_len], examples[0]
    assert scores(tk, lib.TK_METRIC_BLEU, examples) == pytest.approx({"bleu": bleu.score}, abs=1e-9)


def check_error_rates(tk, examples):
    examples = [(prediction, references[:1]) for prediction, references in examples]
    texts = [references[0] for _, references in examples], [text for text, _ in examples]
    assert scores(tk, lib.TK_METRIC_WER, examples) == {"wer": jiwer.wer(*texts)}, examples[0]
    assert scores(tk, lib.TK_METRIC_CER, examples) == {"cer": jiwer.cer(*texts)}, examples[0]


CHECKS = [check_squad, check_squad_v2, check_rouge, check_bleu, check_error_rates]


def random_example(rng):
    """A prediction and its references, which are all changed copies of one text."""
    oddness = rng.choice([0, 0.3, 0.8])

    def piece():
        if rng.random() < oddness:
            return rng.choice(ODD)
        return rng.choice(WORDS) + rng.choice([" ", " ", " ", " ", "\n", ""])

    pieces = [piece() for _ in range(rng.choice([0, 1, 2, 4, 10, 30]))]

    def copy():
        share = rng.choice([0, 0.1, 0.5, 1])
        changes = (rng.choice(["", piece(), p + piece(), p + " ", p.upper()]) for p in pieces)
        return "".join(
            c if rng.random() < share else p for p, c in zip(pieces, changes, strict=True)
        )

    return copy(), [copy() for _ in range(rng.randint(1, 3))]


@pytest.mark.parametrize("check", CHECKS)
def test_random_and_empty_texts(tk, check):
    rng = random.Random(0)
    examples = [random_example(rng) for _ in range(400)]
    empty = ["", " \n", "the", ".", "one cat"]
    examples += [(a, [b]) for a, b in itertools.product(empty, repeat=2)]
    if check is check_squad_v2:
        examples += [(text, []) for text in empty]
    for example in examples:
        check(tk, [example])
    check(tk, examples[::4])


def test_bleu_cuts_every_row_of_digits_and_stops(tk):
    rows = ["".join(row) for row in itertools.product("1a.,-", repeat=4)]
    cut = sacrebleu.BLEU().tokenizer
    for text in rows:
        check_bleu(tk, [(text, [cut(text)])])


def check_stems(tk, words):
    """Stems show only in which words match. So the words, and their stems taken as words, are
    sorted by stem, and two neighbours must match just if they have the same."""
    stems = {word: STEMS.tokenize(word)[0] for word in words}
    stems |= {stem: STEMS.tokenize(stem)[0] for stem in set(stems.values()) - words}
    pairs = sorted((stem, word) for word, stem in stems.items())
    for (stem, word), (next_stem, next_word) in itertools.pairwise(pairs):
        tally = tally_of(tk, lib.TK_METRIC_ROUGE, [(word, [next_word])])
        assert tally.counts[1] == (stem == next_stem), (word, next_word)


def test_stems_of_made_up_words(tk):
    starts = "a y by sk d ag hop fizz tr agr geo sayy a11 rat contro gener condi inn new how exc"
    endings = """s ies sses ied eed ed ing y e ll at bl iz ational tional enci anci izer bly ally
        ently ely ously fully logy ization ation ator alism iveness fulness ousness ality ivity
        bility icate ative alize icity ical ful ness al ance ence er ic able ible ant ement ment
        ent sion tion ion ou ism ate ity ous ive ize"""
    parts = itertools.product(starts.split(), ["", *endings.split()], ["", "s", "ing", "ly"])
    words = {"".join(part) for part in parts} | {"dying", "lying", "tying", "outings", "cannings"}
    check_stems(tk, words)


def rows_of(name, part="validation"):
    path = DATA / name / f"{part}.jsonl"
    if not path.exists():
        pytest.skip(f"{name}/{part}.jsonl is not in the folder DATA=")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_stems_of_every_word_of_the_data(tk):
    names = itertools.product(["dialogsum", "multi30k", "xquad"], ["train", "validation"])
    text = " ".join(str(rows_of(*name)) for name in names).replace("\\n", " ")
    check_stems(tk, set(re.findall("[a-z0-9]+", text.lower())))


def test_first_turns_as_summaries(tk):
    def split(text):
        return ffi.string(tk.split_sentences(text)).decode()

    rows = rows_of("dialogsum")[:150]
    examples = [(split(row["dialogue"][:250]), [split(row["summary"])]) for row in rows]
    assert sum("\n" in references[0] for _, references in examples) > 30
    check_rouge(tk, examples)


def test_damaged_translations(tk):
    rng = random.Random(0)
    texts = [row["translation"]["de"] for row in rows_of("multi30k")]
    examples = []
    for text, other in itertools.pairwise(texts):
        words = [w if rng.random() < 0.8 else rng.choice(other.split()) for w in text.split()]
        examples.append((" ".join(w for w in words if rng.random() < 0.9), [text]))
    check_bleu(tk, examples)
    check_error_rates(tk, examples)


def test_shifted_answers(tk):
    rng = random.Random(0)
    examples = []
    for row in rows_of("xquad"):
        texts, start = row["answers"]["text"], row["answers"]["answer_start"][0]
        end = start + len(texts[0]) + rng.choice([0, 1, 12])
        examples.append((row["context"][max(start - rng.choice([0, 4, 9]), 0) : end], texts))
    check_squad(tk, examples)
    check_squad_v2(tk, [(rng.choice([p, p, ""]), rng.choice([r, r, []])) for p, r in examples])
