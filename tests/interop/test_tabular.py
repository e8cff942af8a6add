"""Table encoders and the tabular example, against scikit-learn."""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from binding import BUILD, ROOT, ffi, to_c
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

TABLES = ROOT / os.environ.get("DATA", "../shared/data") / "tables"
needs_tables = pytest.mark.skipif(not TABLES.exists(), reason="needs the real tables in DATA")
# The label, whether it is a class, and the splits to test; TABULAR_SPLITS asks for more.
TASKS = {
    "penguins": ("species", True, 3),
    "titanic": ("survived", True, 3),
    "mpg": ("mpg", False, 3),
    "diamonds": ("price", False, 1),
}


def run(folder, *flags):
    command = [BUILD / "tabular", "--threads", "1", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)


def succeed(folder, *flags):
    done = run(folder, *flags)
    assert done.returncode == 0, done.stderr
    return done


def train(folder, label, *flags):
    files = ["--train_file", "train.csv", "--validation_file", "eval.csv", "--output_dir", "out"]
    done = succeed(folder, *files, "--label_column", label, "--overwrite_output_dir", *flags)
    return json.loads((folder / "out/all_results.json").read_text()), done.stdout


def split(folder, frame, seed=0, classes=None):
    sides = train_test_split(frame, test_size=0.2, random_state=seed, stratify=classes)
    for name, side in zip(["train.csv", "eval.csv"], sides, strict=True):
        side.to_csv(folder / name, index=False)
    return sides


def made_up_table(rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(50, 9, rows), "age": rng.normal(0, 1, rows)})
    frame["town"] = rng.choice(["Köln", "Bath", "Nice, France"], rows)
    frame["price"] = 1000 + 20 * frame["size"] + 300 * (frame.town == "Bath") + 50 * frame.age
    frame["band"] = pd.qcut(frame.price, 3, ["low", 'so, "so"', "high"]).astype(str)
    frame.loc[rng.random(rows) < 0.1, "age"] = np.nan
    return frame


def scikit_score(train_rows, eval_rows, label, is_class, seed):
    # The cars' names, one-hot, only mislead scikit-learn. tabular has to cope with them.
    inputs = train_rows.drop(columns=[label, "name"], errors="ignore")
    numeric = list(inputs.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            [name for name in inputs if name not in numeric],
        ),
    )
    options = {"max_iter": 2000, "random_state": seed}
    regressor = TransformedTargetRegressor(MLPRegressor(**options), transformer=StandardScaler())
    model = make_pipeline(encoder, MLPClassifier(**options) if is_class else regressor)
    with threadpool_limits(1):
        model.fit(inputs, train_rows[label])
    return model.score(eval_rows[list(inputs)], eval_rows[label])


@needs_tables
@pytest.mark.parametrize("name", TASKS)
def test_tabular_is_as_good_as_scikit_learns_mlp(name, tmp_path):
    label, is_class, splits = TASKS[name]
    frame = pd.read_csv(TABLES / f"{name}.csv").drop(columns="alive", errors="ignore")
    scores = []
    for seed in range(int(os.environ.get("TABULAR_SPLITS", splits))):
        sides = split(tmp_path, frame, seed, frame[label] if is_class else None)
        ours = train(tmp_path, label)[0]["eval_accuracy" if is_class else "eval_r2"]
        scores.append([ours, scikit_score(*sides, label, is_class, seed)])
    ours, theirs = np.mean(scores, axis=0)
    print(f"{name}: {ours:.4f} against {theirs:.4f} over {len(scores)} splits")
    assert ours >= theirs - 0.02


def test_the_encoders_values_are_scikit_learns(tk, tmp_path):
    train_rows, eval_rows = split(tmp_path, made_up_table().drop(columns="band"))
    eval_rows.loc[eval_rows.index[:3], "town"] = "Oslo"
    eval_rows.to_csv(tmp_path / "eval.csv", index=False)
    texts = [to_c(text) for text in (tmp_path / "train.csv", tmp_path / "eval.csv", "price")]
    sets = tk.read_table_sets(
        source={"path": texts[0]}, eval_source={"path": texts[1]}, encoder={"label": texts[2]}
    )
    theirs = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["size", "age"]),
        (MissingIndicator(), ["age"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town"]),
        (StandardScaler(), ["price"]),
    ).fit(train_rows)
    for dataset, rows in ((sets.train, train_rows), (sets.eval, eval_rows)):
        batch = ffi.new("tk_batch *")
        tk.next_batch(tk.loader_create(dataset=dataset, batch_size=1000), batch)
        ours = np.hstack([tk.torch(tk.get(batch, name)) for name in ("input", "target")])
        np.testing.assert_allclose(ours, theirs.transform(rows), atol=1e-6)


def test_class_scores_are_scikit_learns_for_the_written_predictions(tmp_path):
    wanted = split(tmp_path, made_up_table().drop(columns="price"))[1].band
    results, printed = train(tmp_path, "band", "--test_file", "eval.csv", "--max_steps", 20)
    predicted = pd.read_csv(tmp_path / "out/predictions.csv").prediction
    assert results["eval_accuracy"] == pytest.approx(metrics.accuracy_score(wanted, predicted))
    lines = [line.split() for line in printed.splitlines()]
    scores = np.transpose(metrics.precision_recall_fscore_support(wanted, predicted))
    np.testing.assert_allclose(np.array([line[1:5] for line in lines[1:4]], float), scores, 1e-3)
    matrix = np.array([line[1:4] for line in lines[6:9]], int)
    assert (matrix == metrics.confusion_matrix(wanted, predicted)).all()


def test_a_saved_folder_predicts_the_same_for_reordered_columns(tmp_path):
    rows = split(tmp_path, made_up_table().drop(columns="band"))[1]
    results, _ = train(tmp_path, "price", "--test_file", "eval.csv")
    first = pd.read_csv(tmp_path / "out/predictions.csv")
    for key, metric in (("mse", "mean_squared_error"), ("mae", "mean_absolute_error")):
        expected = getattr(metrics, metric)(rows.price, first.prediction)
        assert results[f"eval_{key}"] == pytest.approx(expected, rel=1e-3)
    assert results["eval_r2"] == pytest.approx(metrics.r2_score(rows.price, first.prediction), 1e-4)
    assert results["eval_r2"] > 0.95
    (tmp_path / "train.csv").unlink()
    other = rows[["town", "age", "size"]].rename(columns=str.upper).assign(note="new")
    other.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    succeed(tmp_path, "--model_name_or_path", "out", "--test_file", "new.csv", "--output_dir", "b")
    assert pd.read_csv(tmp_path / "b/predictions.csv").equals(first)
    other.drop(columns="AGE").to_csv(tmp_path / "new.csv", index=False)
    done = run(tmp_path, "--model_name_or_path", "out", "--test_file", "new.csv")
    assert done.returncode == 1
    assert '"age"' in done.stderr


def test_a_second_table_never_resumes_the_firsts_run(tmp_path):
    flags = ["--train_file", "train.csv", "--label_column", "band", "--max_steps", 5]
    weights = []
    for seed, status in ((0, 0), (1, 1)):
        split(tmp_path, made_up_table(), seed)
        succeed(tmp_path, *flags)
        weights.append((tmp_path / "runs/tabular_train/model.safetensors").read_bytes())
        assert run(tmp_path, *flags, "--output_dir", "out").returncode == status
    assert weights[0] != weights[1]


def test_tabular_describes_and_exits_as_it_says(tmp_path):
    split(tmp_path, made_up_table())
    file = ["--train_file", "train.csv"]
    described = succeed(tmp_path, *file, "--describe")
    assert "town" in described.stdout
    assert described.stderr.startswith("Read as CSV")
    assert not (tmp_path / "runs").exists()
    for flags in ([], file, [*file, "--task", "guess"], ["--model_name_or_path", "out"]):
        assert run(tmp_path, *flags).returncode == 2
    assert run(tmp_path, *file, "--label_column", "cost").returncode == 1
    assert "optimistic" in train(tmp_path, "band", "--load_best_model_at_end")[1]
