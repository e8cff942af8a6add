"""Reading CSV against pandas' C parser, in CPU time on one thread.

With the argument `scale`: time and peak memory from a 50 MB to a 500 MB table, plain and gzip.
"""

import gzip
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

BUILD = Path(__file__).resolve().parents[3] / "build"
FOLDER = BUILD / "bench_data" / "csv"
ROWS = 20_000


def tables():
    random = np.random.default_rng(0)
    floats = pd.DataFrame(random.normal(size=(ROWS, 12)) * 100).add_prefix("x")
    words = np.array(["red", "green", "light blue", "grey, dark", "Zürich", "black"])
    mixed = floats.iloc[:, :4].round(2).mask(random.random((ROWS, 4)) < 0.05)
    mixed = mixed.assign(
        count=random.integers(0, 100_000, ROWS),
        colour=random.choice(words, ROWS),
        shop=[f"shop {number}" for number in random.integers(0, 500, ROWS)],
        day=np.datetime64("2020-01-01") + random.integers(0, 1000, ROWS),
        note=[" ".join(row) for row in random.choice(words, (ROWS, 6))],
    )
    return {"numeric, 4 decimals": floats.round(4), "numeric, 17 digits": floats, "mixed": mixed}


def write(frame, megabytes, packed=False):
    """Repeats the frame's rows up to the size. Returns the path and the number of rows."""
    header, body = frame.to_csv(index=False).encode().split(b"\n", 1)
    copies = round(megabytes * 1e6 / len(body))
    pack = gzip.compress if packed else bytes
    path = FOLDER / "table.csv"
    with path.open("wb") as file:
        file.write(pack(header + b"\n"))
        file.writelines([pack(body)] * copies)
    return path, copies * ROWS


def ours(path, rows):
    result = subprocess.run([BUILD / "bench_csv_table", path], check=True, capture_output=True)
    found, seconds, peak = map(float, result.stdout.split())
    assert found == rows
    return seconds, peak


def theirs(path, rows):
    start = time.process_time()
    frame = pd.read_csv(path, engine="c")
    seconds = time.process_time() - start
    assert len(frame) == rows
    return seconds


def compare():
    print("| CSV of 30 MB | trainkit, MB/s | pandas, MB/s | Ratio |\n|---|---|---|---|")
    for name, frame in tables().items():
        path, rows = write(frame, 30)
        rounds = [(ours(path, rows)[0], theirs(path, rows)) for _ in range(3)]
        we, they = path.stat().st_size / 1e6 / np.median(rounds, axis=0)
        print(f"| {name} | {we:.0f} | {they:.0f} | {we / they:.2f} |")
        path.unlink()


def scale():
    print("| Table | MB | Seconds | Peak, MB | Peak / 8 bytes a cell |\n|---|---|---|---|---|")
    frames = tables()
    for name, packed in (("numeric, 4 decimals", False), ("mixed", False), ("mixed", True)):
        for megabytes in (50, 500):
            path, rows = write(frames[name], megabytes, packed)
            seconds, peak = ours(path, rows)
            share = peak / (8 * rows * frames[name].shape[1])
            title = name + ", gzip" * packed
            print(f"| {title} | {megabytes} | {seconds:.2f} | {peak / 1e6:.0f} | {share:.2f} |")
            path.unlink()


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    scale() if sys.argv[1:] == ["scale"] else compare()
