"""run_qa against transformers, with tiny checkpoints."""

import json
import random
import subprocess

import pandas
import pytest
import tokenizers
import torch
from binding import BUILD
from pretrained import perturbed, transformers
from torchmetrics.functional.text import squad

WORDS = [
    "the",
    "cat",
    "dog",
    "café",
    "陳",
    "京",
    "naïve",
    "runs",
    "sleeps",
    "who",
    "1288",
    "(",
    '"',
]
LENGTH, STRIDE, BEST, LONGEST = 24, 5, 6, 4
CAT = {"text": ["cat"], "answer_start": [0]}
WINDOWS = ["--max_seq_length", LENGTH, "--doc_stride", STRIDE]
SEARCH = ["--n_best_size", BEST, "--max_answer_length", LONGEST]


def save_checkpoint(folder, family):
    if family == "Bert":
        names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "run", "sleep", "##s", *WORDS[:7]]
        vocabulary = {name: i for i, name in enumerate(names)}
        tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=False)
    else:
        bpe = tokenizers.ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        bpe.train_from_iterator([" ".join(WORDS)], 300, 1, False, special)
        bpe.save_model(str(folder))
        tokenizer = transformers.RobertaTokenizer.from_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = getattr(transformers, family + "Config")(
        vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=64, **sizes
    )
    torch.manual_seed(0)
    model = perturbed(transformers.AutoModelForQuestionAnswering.from_config(config))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {x: save_checkpoint(tmp_path_factory.mktemp(x), x) for x in ("Bert", "Roberta")}


def make_rows(count, unanswered=0.0):
    rng = random.Random(1)
    rows = []
    for i in range(count):
        words = rng.choices(WORDS, k=rng.randint(3, 30))
        at = rng.randrange(len(words))
        before = " " * (i % 2) + "".join(word + " " for word in words[:at])
        answers = {"text": [" ".join(words[at : at + 2]), "cat"], "answer_start": [len(before), 0]}
        if rng.random() < unanswered:
            answers = {"text": [], "answer_start": []}
        context = before + " ".join(words[at:])
        rows.append({"id": f'q"{i}', "question": " who runs", "context": context})
        rows[-1]["answers"] = answers
    return rows


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(model, folder, *flags):
    command = [BUILD / "run_qa", "--model_name_or_path", model, "--output_dir", folder, *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def outputs(model, folder, *flags):
    done = run(model, folder, *WINDOWS, *SEARCH, *flags)
    assert done.returncode == 0, done.stderr
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}, done.stderr


@torch.no_grad()
def judge(model, tokenizer, row):
    """Each window's inputs, the best spans as (score, text), and the least score of no answer."""
    options = {"max_length": LENGTH, "stride": STRIDE, "truncation": "only_second"}
    options |= {"return_overflowing_tokens": True, "return_offsets_mapping": True}
    cut = tokenizer(row["question"].lstrip(), row["context"], **options)
    windows, spans, nulls = [], [], []
    for i, offsets in enumerate(cut["offset_mapping"]):
        inside = [token for token, part in enumerate(cut.sequence_ids(i)) if part == 1]
        target = [0, 0]
        if row["answers"]["text"]:
            begin = row["answers"]["answer_start"][0]
            end = begin + len(row["answers"]["text"][0])
            if offsets[inside[0]][0] <= begin and offsets[inside[-1]][1] >= end:
                target[0] = max(token for token in inside if offsets[token][0] <= begin)
                target[1] = min(token for token in inside if offsets[token][1] >= end)
        inputs = {name: cut[name][i] for name in tokenizer.model_input_names}
        windows.append(inputs | {"start_positions": target[0], "end_positions": target[1]})
        result = model(**{name: torch.tensor([values]) for name, values in inputs.items()})
        starts, ends = result.start_logits[0], result.end_logits[0]
        nulls.append((starts[0] + ends[0]).item())
        for a in starts.topk(BEST).indices.tolist():
            for b in ends.topk(BEST).indices.tolist():
                text = row["context"][offsets[a][0] : offsets[b][1]]
                if a in inside and b in inside and 0 <= b - a < LONGEST and text:
                    spans.append(((starts[a] + ends[b]).item(), text))
    return windows, sorted(spans, reverse=True)[:BEST], min(nulls)


@torch.no_grad()
def mean_loss(model, tokenizer, windows, padding):
    """Padding takes part in the softmax, so the batches must be the same."""
    length = LENGTH if padding == "max_length" else None
    collate = transformers.DataCollatorWithPadding(tokenizer, padding, length)
    batches = [windows[at : at + 8] for at in range(0, len(windows), 8)]
    return sum(model(**collate(x)).loss.item() * len(x) for x in batches) / len(windows)


@pytest.mark.parametrize(
    ("family", "flags"),
    [("Bert", []), ("Roberta", []), ("Bert", ["--pad_to_max_length", "--pad_on_batch_axis"])],
)
def test_answers_scores_and_loss_are_those_of_transformers(checkpoints, tmp_path, family, flags):
    folder, model, tokenizer = checkpoints[family]
    rows = make_rows(22)
    data = ["--do_eval", "--validation_file", write(tmp_path / "v.jsonl", rows)]
    files, log = outputs(folder, tmp_path / "out", *data, "--max_eval_samples", 20, *flags)
    assert "answer_start" not in log
    windows, best = [], []
    for row in rows[:20]:
        own, spans, _ = judge(model, tokenizer, row)
        windows += own
        best.append({"id": row["id"], "prediction_text": spans[0][1] if spans else ""})
        listed = files["eval_nbest_predictions"][row["id"]]
        assert [x["text"] for x in listed] == [text for _, text in spans]
        shares = torch.tensor([score for score, _ in spans]).softmax(0).tolist()
        assert [x["probability"] for x in listed] == pytest.approx(shares, abs=1e-4)
    assert len(windows) > 25
    assert files["eval_predictions"] == {x["id"]: x["prediction_text"] for x in best}
    loss = mean_loss(model, tokenizer, windows, "max_length" if flags else "longest")
    assert files["all_results"]["eval_loss"] == pytest.approx(loss, abs=1e-4)
    scores = squad(best, rows[:20])
    assert scores["f1"] > 0
    for name, score in scores.items():
        assert files["all_results"]["eval_" + name] == pytest.approx(score.item(), abs=1e-3)


def test_version_2_abstains_past_the_threshold(checkpoints, tmp_path):
    folder, model, tokenizer = checkpoints["Bert"]
    rows = make_rows(20, unanswered=0.4)
    judged = {row["id"]: judge(model, tokenizer, row)[1:] for row in rows}
    odds = {key: null - (spans[0][0] if spans else 0) for key, (spans, null) in judged.items()}
    threshold = sum(sorted(odds.values())[9:11]) / 2
    pandas.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--version_2_with_negative", "--null_score_diff_threshold", threshold]
    flags += ["--do_predict", "--test_file", tmp_path / "t.csv"]
    files, _ = outputs(folder, tmp_path / "out", *flags)
    assert files["predict_null_odds"] == pytest.approx(odds, abs=1e-4)
    for key, (spans, _) in judged.items():
        expected = spans[0][1] if spans and odds[key] <= threshold else ""
        assert files["predict_predictions"][key] == expected
        assert "" in [x["text"] for x in files["predict_nbest_predictions"][key]]
    silent = [not files["predict_predictions"][x["id"]] for x in rows if not x["answers"]["text"]]
    exact = files["all_results"]["predict_NoAns_exact"]
    assert exact == pytest.approx(100 * sum(silent) / len(silent))


def test_misplaced_answers_are_found_and_a_test_file_needs_none(checkpoints, tmp_path):
    rows = [{"question": "who", "context": "cat 陳京 dog the cat runs"} for _ in range(2)]
    flags = ["--do_eval", "--do_predict", "--test_file", write(tmp_path / "t.jsonl", rows)]
    losses = []
    for start in (15, 17, 0):
        rows[0]["answers"] = {"text": ["cat"], "answer_start": [start]}
        data = ["--validation_file", write(tmp_path / "v.jsonl", rows[:1])]
        files, log = outputs(checkpoints["Bert"][0], tmp_path / str(start), *flags, *data)
        assert ("not at their answer_start" in log) == (start == 17)
        assert list(files["predict_predictions"]) == ["0", "1"]
        assert "predict_f1" not in files["all_results"]
        losses.append(files["all_results"]["eval_loss"])
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize("keys", [["data"], ["version", "data"], ["data", "version"]])
def test_rows_may_be_wrapped_as_the_script_takes_them(checkpoints, tmp_path, keys):
    whole = {"version": "1.1", "data": make_rows(3)}
    text = json.dumps({key: whole[key] for key in keys}, indent=1)
    flags = ["--do_eval", "--validation_file", tmp_path / "v.json"]
    (tmp_path / "v.json").write_text(text)
    assert len(outputs(checkpoints["Bert"][0], tmp_path / "a", *flags)[0]["eval_predictions"]) == 3
    (tmp_path / "v.json").write_text(text[:-1])
    assert "closing brace" in run(checkpoints["Bert"][0], tmp_path / "b", *flags).stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"answers": {"text": ["zebra"], "answer_start": [0]}}, '"zebra" is not in its context'),
        ({"answers": {"text": [""], "answer_start": [0]}}, "is not in its context"),
        ({"answers": {"text": [], "answer_start": []}}, "--version_2_with_negative"),
        ({"question": "who " * 30}, "--max_seq_length 24"),
        ({"question": "who " * 16, "context": "cat " * 9, "answers": CAT}, "stride 5"),
        ({"question": None}, "the question is missing"),
        ({"context": " "}, "the context is missing"),
        ({"id": 'q"0'}, "comes twice"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(checkpoints, tmp_path, change, words):
    rows = make_rows(3)
    flags = ["--do_train", "--train_file", write(tmp_path / "good.jsonl", rows), "--do_eval"]
    rows[2] |= change
    flags += ["--validation_file", write(tmp_path / "bad.jsonl", rows)]
    done = run(checkpoints["Bert"][0], tmp_path / "out", *WINDOWS, *flags)
    assert done.returncode == 1
    assert all(part in done.stderr for part in (words, "bad.jsonl", "line 3")), done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("text", "words"), [("", "empty"), ("question,text\na,b\n", "context")])
def test_a_bad_file_is_refused_before_the_model_is_looked_for(tmp_path, text, words):
    (tmp_path / "v.csv").write_text(text)
    done = run("absent", tmp_path / "out", "--do_eval", "--validation_file", tmp_path / "v.csv")
    assert done.returncode == 1
    assert words in done.stderr


def test_a_model_without_such_a_head_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path)
    data = write(tmp_path / "v.jsonl", make_rows(1))
    done = run(tmp_path, tmp_path / "out", "--do_eval", "--validation_file", data)
    assert done.returncode == 1
    assert "question_answering" in done.stderr
