"""Tables against pandas, on real files and on what pandas and the csv module write."""

import csv
import gzip
import os
import random
import threading
import zlib

import numpy as np
import pandas as pd
import pytest
from binding import ROOT, Context, ffi, lib, to_c


@pytest.fixture
def read():
    context = Context(threads=1)

    def read_table(path):
        name = to_c(path)
        return context.read_table(source={"path": name})

    yield read_table
    context.destroy()


def assert_same(table, frame):
    assert (lib.tk_row_count(table), lib.tk_column_count(table)) == frame.shape
    for index, (name, values) in enumerate(frame.items()):
        column = lib.tk_column_at(table, index)
        assert ffi.string(column.name).decode() == name
        assert column.missing == values.isna().sum()
        if values.dtype.kind in "if":
            assert column.type == lib.TK_COLUMN_NUMERIC
            ours = [lib.tk_cell_number(table, row, index) for row in range(len(frame))]
            np.testing.assert_array_equal(ours, values)
        else:
            cells = [lib.tk_cell_text(table, row, index) for row in range(len(frame))]
            ours = [ffi.string(cell).decode() if cell else None for cell in cells]
            assert ours == [None if pd.isna(value) else str(value) for value in values]


def sample(rows):
    generator = np.random.default_rng(rows)
    words = ["plain", "a, b; c", 'say "hi"', "two\nlines", "Zoë €5", "tab\there", "x|y", None]
    numbers = generator.normal(size=rows) * 10.0 ** generator.integers(-30, 30, rows)
    return pd.DataFrame(
        {
            "count": generator.integers(-5000, 5000, rows),
            "wide": np.where(generator.random(rows) < 0.1, np.nan, numbers),
            "words": [words[index] for index in generator.integers(0, len(words), rows)],
            "größe": generator.normal(size=rows).round(3),
        }
    )


@pytest.mark.parametrize("name", ["penguins", "titanic", "mpg", "diamonds", "seaice"])
def test_real_tables(read, name):
    path = ROOT / os.environ.get("DATA", "../shared/data") / "tables" / f"{name}.csv"
    if not path.exists():
        pytest.skip("DATA has no tables")
    assert_same(read(path), pd.read_csv(path, float_precision="round_trip"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_dialects_of_pandas(read, tmp_path, separator, encoding):
    frame = sample(60)
    for decimal in ".,":
        for ending, missing in (("\n", ""), ("\r\n", "NA")):
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC):
                options = {"lineterminator": ending, "na_rep": missing, "quoting": quoting}
                text = frame.to_csv(sep=separator, decimal=decimal, index=False, **options)
                (tmp_path / "t").write_bytes(text.encode(encoding))
                assert_same(read(tmp_path / "t"), frame)


@pytest.mark.parametrize("dialect", csv.list_dialects())
def test_dialects_of_the_csv_module(read, tmp_path, dialect):
    frame = sample(60)
    with (tmp_path / "t").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, dialect).writerows([frame.columns, *frame.itertuples(index=False)])
    assert_same(read(tmp_path / "t"), frame)


@pytest.mark.parametrize("options", [{"lines": True}, {}, {"indent": 2}])
def test_json_of_pandas(read, tmp_path, options):
    frame = sample(8000).drop(columns="wide")
    frame.to_json(tmp_path / "t.gz", orient="records", **options)
    assert_same(read(tmp_path / "t.gz"), frame)


@pytest.mark.parametrize(("level", "encoding"), [(0, "utf-8"), (1, "utf-16"), (6, "cp1252")])
def test_gzip_of_many_chunks_and_members(read, tmp_path, level, encoding):
    frame = sample(40000)
    data = frame.to_csv(index=False).encode(encoding)
    packed = gzip.compress(data[:999], level) + gzip.compress(data[999:], level)
    (tmp_path / "t").write_bytes(packed + bytes(300000))
    assert_same(read(tmp_path / "t"), frame)
    generator = random.Random(level)
    for _ in range(4):
        at = generator.randrange(2000, len(packed))
        for damaged in (packed[:at], packed[:at] + bytes([packed[at] ^ 16]) + packed[at + 1 :]):
            (tmp_path / "t").write_bytes(damaged)
            with pytest.raises(RuntimeError, match=str(tmp_path)):
                read(tmp_path / "t")


@pytest.mark.parametrize("strategy", ["DEFAULT_STRATEGY", "HUFFMAN_ONLY", "RLE", "FIXED"])
def test_gzip_of_short_periods_and_rare_bytes(tk, tmp_path, strategy):
    """Matches that overlap themselves, and codes from 1 bit to 15."""
    rng = np.random.default_rng(0)
    repeats = [rng.bytes(period) * count for period in range(1, 20) for count in (2, 3, 40, 300)]
    skewed = rng.geometric(0.55, 200_000).astype("u1").tobytes()
    data = b"".join([*repeats, skewed, bytes(70_000), *repeats])
    packer = zlib.compressobj(wbits=31, strategy=getattr(zlib, f"Z_{strategy}"))
    header = b"\0\0\x08\x02" + (1).to_bytes(4, "big") + len(data).to_bytes(4, "big")
    (tmp_path / "t").write_bytes(packer.compress(header + data) + packer.flush())
    name, batch = to_c(tmp_path / "t"), ffi.new("tk_batch *")
    tk.dataset_get(tk.idx_dataset(inputs={"path": name}), 0, batch)
    assert (tk.torch(tk.get(batch, "input")) * 255).round().byte().numpy().tobytes() == data


def test_a_pipe_that_needs_two_passes(read, tmp_path):
    os.mkfifo(tmp_path / "t")
    writer = threading.Thread(target=(tmp_path / "t").write_text, args=["zip\n10\n01\n"])
    writer.start()
    assert_same(read(tmp_path / "t"), pd.DataFrame({"zip": ["10", "01"]}))
    writer.join()


def test_the_limit_on_unpacked_size(tmp_path):
    (tmp_path / "t").write_bytes(gzip.compress(b" " * 1023 * 1024 + b"\n") * 80)
    context = Context(threads=1)
    name = to_c(tmp_path / "t")
    with pytest.raises(RuntimeError, match="limit of 64 MiB"):
        context.idx_dataset(inputs={"path": name})
    with pytest.raises(RuntimeError, match="limit of 64 MiB"):
        context.read_table(source={"path": name})
    context.destroy()
