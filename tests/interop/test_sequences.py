"""Windows and token shards against NumPy, and the forecast example against its baseline."""

import gzip
import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from binding import BUILD, ROOT, ffi, lib, to_c
from numpy.lib.stride_tricks import sliding_window_view

SEAICE = ROOT / os.environ.get("DATA", "no data") / "tables" / "seaice.csv"
WINDOW, HORIZON = 48, 12  # the example's defaults


def everything(tk, dataset):
    batch = ffi.new("tk_batch *")
    assert tk.next_batch(tk.loader_create(dataset=dataset, batch_size=10**6), batch)
    return [tk.torch(tk.get(batch, name)).numpy() for name in ("input", "target")]


def source(tk, path):
    tk.lent.append(to_c(path))
    return {"path": tk.lent[-1]}


def assert_blocks(tk, path, ids, **options):
    inputs, targets = everything(
        tk, tk.text_dataset(source=source(tk, path), block_size=50, **options)
    )
    blocks = sliding_window_view(ids, 51)[::50]
    np.testing.assert_array_equal(inputs, blocks[:, :-1])
    np.testing.assert_array_equal(targets, blocks[:, 1:])


def test_windows_are_numpys(tk, rng):
    window, horizon, stride = rng.randint(1, 9), rng.randint(1, 5), rng.randint(1, 12)
    dtype = rng.choice(["f2", "f4", "f8"])
    series = np.random.default_rng(window).normal(size=(300, 3)).astype(dtype)
    for _ in range(rng.randint(0, 9)):
        series[rng.randrange(300), rng.randrange(3)] = np.nan
    targets = rng.sample(range(3), rng.randint(1, 3))
    dataset = tk.window_dataset(
        data=ffi.from_buffer(series),
        dtype=getattr(lib, f"TK_DTYPE_F{8 * series.itemsize}"),
        steps=300,
        features=3,
        window=window,
        horizon=horizon,
        stride=stride,
        targets=ffi.new("int[]", targets),
        target_count=len(targets),
        skip_missing=True,
    )
    views = sliding_window_view(series.astype("f4"), window + horizon, 0)[::stride].swapaxes(1, 2)
    expected = views[:, :window], views[:, window:, targets]
    whole = ~np.isnan(expected[0].sum((1, 2)) + expected[1].sum((1, 2)))
    assert tk.extent_of(dataset).skipped == (~whole).sum()
    for ours, theirs in zip(everything(tk, dataset), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs[whole])


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "<i2", "<u4", ">i4", "<i8"])
def test_shards_are_numpys(tk, tmp_path, dtype):
    top = min(np.iinfo(dtype).max, 2**31 - 1)
    ids = np.random.default_rng(0).integers(0, top, 70_100, endpoint=True).astype(dtype)
    np.save(tmp_path / "0.npy", ids[:70_000].reshape(-1, 7))  # large enough to be mapped
    np.save(tmp_path / "1.npy", ids[70_000:])
    assert_blocks(tk, tmp_path, ids)
    if dtype in ("u1", "<u2", "<u4"):
        ids.tofile(tmp_path / "raw.bin")
        width = getattr(lib, f"TK_TOKENS_UINT{8 * ids.itemsize}")
        assert_blocks(tk, tmp_path / "raw.bin", ids, format=width)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.ones(200), "ids are integers"),
        (np.arange(200, dtype="i2") - 1, "the id -1 at token 0"),
        (np.arange(200) << 31, "the id 2147483648 at token 1"),
        (np.ones((20, 20), "i4", order="F"), "Fortran"),
        (np.ones(0, "i4"), "is empty"),
    ],
)
def test_arrays_that_are_no_ids_are_refused(tk, tmp_path, array, words):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(RuntimeError, match=f"bad.npy.*{words}"):
        tk.text_dataset(source=source(tk, tmp_path / "bad.npy"))


@pytest.mark.parametrize(("vocabulary", "dtype"), [(256, "u2"), (0, "i4")])
def test_numpy_reads_the_shard_of_a_gzipped_text(tk, tmp_path, vocabulary, dtype):
    text = "gr\u00fc\u00dfe" * 50_000  # no space to cut at
    ids = np.frombuffer(text.encode(), "u1")
    path = tmp_path / "text.gz"
    path.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert_blocks(tk, path, ids)
    desc = {"source": source(tk, path), "tokenizer": tk.byte_tokenizer(), "vocabulary": vocabulary}
    assert tk.save_tokens(tmp_path / "ids.npy", [desc]) == len(ids)
    shard = np.load(tmp_path / "ids.npy", mmap_mode="r")
    assert shard.dtype == dtype
    np.testing.assert_array_equal(shard, ids)


def forecast(folder, *flags):
    command = [BUILD / "forecast", "--output_dir", folder, "--threads", 1, *flags]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def assert_beats_baseline(folder, done, series, factor):
    """`series` has a NaN for each missing step. Returns the printed forecast."""
    assert done.returncode == 0, done.stderr
    windows = sliding_window_view(series, WINDOW + HORIZON)
    windows = windows[~np.isnan(windows).any(1)]
    held_out = windows[-round(0.2 * len(windows)) :]
    baseline = np.abs(held_out[:, WINDOW:] - held_out[:, WINDOW - 1 : WINDOW]).mean()
    results = json.loads((folder / "all_results.json").read_text())
    assert results["baseline_mae"] == pytest.approx(baseline, rel=1e-4)
    assert results["mae"] < factor * baseline
    return np.array(done.stdout.split("Forecast:")[1].split(), float)


def made_up(steps):
    t = np.arange(steps)
    return 50 + t / 500 + 8 * np.sin(t * 0.2618) + 3 * np.sin(t * 0.0374)


def test_forecast_beats_the_last_value_on_its_own_series(tk, tmp_path):
    noise = tk.torch(tk.normal({"rank": 1, "dims": [4000]}, 0, 0.5)).numpy()
    done = forecast(tmp_path, "--seed", 0)
    future = assert_beats_baseline(tmp_path, done, made_up(4000) + noise, 0.15)
    np.testing.assert_allclose(future, made_up(4000 + HORIZON)[4000:], atol=1.5)


@pytest.mark.skipif(not SEAICE.exists(), reason="needs DATA")
def test_forecast_beats_the_last_value_on_sea_ice(tmp_path):
    done = forecast(tmp_path, "--train_file", SEAICE, "--label_column", "extent")
    daily = pd.read_csv(SEAICE, index_col=0, parse_dates=True)["Extent"].asfreq("D")
    assert_beats_baseline(tmp_path, done, daily.to_numpy(), 0.5)
    assert "gaps" in done.stdout


def test_forecast_sorts_dates_and_keeps_windows_out_of_gaps(tmp_path):
    hours = pd.date_range("1999-12-20", periods=2000, freq="h")
    table = pd.DataFrame({"when": hours, "load": made_up(2000)}).drop([500, 501, 1900])
    table.loc[700, "load"] = np.nan
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--train_file", tmp_path / "t.csv", "--label_column", "load"]
    done = forecast(tmp_path / "a", *flags)
    assert "sorted" in done.stdout
    assert "2 gaps" in done.stdout
    assert_beats_baseline(tmp_path / "a", done, table["load"].reindex(range(2000)).to_numpy(), 0.2)
    done = forecast(tmp_path / "b", *flags, "--ignore_gaps")
    assert_beats_baseline(tmp_path / "b", done, table["load"].to_numpy(), 0.3)


def test_forecast_is_withheld_after_a_missing_value(tmp_path):
    values = made_up(300)
    values[-5] = np.nan
    pd.DataFrame({"t": range(300), "y": values}).to_csv(tmp_path / "t.csv", index=False)
    done = forecast(tmp_path, "--train_file", tmp_path / "t.csv", "--label_column", "y")
    assert "No column has dates" in done.stdout
    assert "No forecast" in done.stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("d,y\n2020-01-01,1\n2020-01-01,2\n", "the same date"),
        ("d,y\n2020-01-01,1\nsoon,2\n", "row 2"),
        ("y\n1\n2\n3\n", "has 3 steps"),
        ("d,z\n2020-01-01,1\n2020-01-02,2\n", '"y"'),
    ],
)
def test_forecast_says_what_is_wrong(tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)
    done = forecast(tmp_path, "--train_file", tmp_path / "t.csv", "--label_column", "y")
    assert done.returncode == 1
    assert words in done.stderr
    assert forecast(tmp_path, "--label_column", "y").returncode == 2
