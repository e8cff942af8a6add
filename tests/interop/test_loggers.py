"""The loggers' files, as Python's csv and json modules read them."""

import csv
import json
import math

import pytest
from binding import ffi, optional

# Each name as it is logged, and as the JSON has it.
NAMES = {
    b"plain": "plain",
    b'a,"b"': 'a,"b"',
    b"two\nlines\r\n": "two\nlines\r\n",
    b"=1+1": "=1+1",
    b"'quoted": "'quoted",
    b"\x1b[m\\": "\x1b[m\\",
    "é😀".encode(): "é😀",
    b"bad\xff\xc3": "bad\\xff\\xc3",
    b"step": "metric/step",
}


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def read_both(folder):
    """The rows of each file, as dicts of floats without the absent values."""
    with open(folder / "metrics.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, strict=True)
    assert header[0] == "step"
    assert not any(name[0] in "=+-@" for name in header)
    names = [name.removeprefix("'") for name in header]
    from_csv = [{k: float(v) for k, v in zip(names, row, strict=True) if v} for row in rows]
    lines = (folder / "metrics.jsonl").read_bytes().splitlines()
    objects = [json.loads(line, parse_constant=refuse) for line in lines]
    return from_csv, [{k: float(v) for k, v in row.items()} for row in objects]


def comparable(rows):
    return [{name: repr(value) for name, value in row.items()} for row in rows]


def logged_trainer(tk, folder, **desc):
    run_name = ffi.new("char[]", bytes(folder))
    model = tk.mlp(inputs=3, hidden=[4], outputs=2)
    trainer = tk.trainer_create(model=model, run_name=run_name, **desc)
    for make in (tk.csv_logger, tk.jsonl_logger, tk.file_logger):
        tk.add_callback(trainer, make())
    return trainer


def test_logs_read_back_exactly_across_a_resume(tk, tmp_path, rng):
    def log_step(trainer, step):
        row = {"step": float(step)}
        for name in rng.sample(sorted(NAMES), rng.randint(1, 3)):
            ordinary = rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)
            value = rng.choice([ordinary, ordinary, 2.0**53, math.nan, math.inf, -math.inf, 5e-324])
            tk.log_record(trainer, name=ffi.new("char[]", name), value=value, step=optional(step))
            row[NAMES[name]] = value
        return row

    first = logged_trainer(tk, tmp_path)
    expected = [log_step(first, step) for step in range(3)]
    tk.save_checkpoint(first, tmp_path / "checkpoint")
    for step in range(3, 9):
        log_step(first, step)
    tk.close(first)
    second = logged_trainer(tk, tmp_path)
    path = ffi.new("char[]", bytes(tmp_path / "checkpoint"))
    tk.load_checkpoint(second, source={"path": path})
    expected += [log_step(second, step) for step in range(3, 20)]
    tk.close(second)
    for rows in read_both(tmp_path):
        assert comparable(rows) == comparable(expected)


@pytest.mark.parametrize("cell", ["plain", 'a"b\\', "two\nlines\x01", "é😀"])
def test_a_table_in_the_text_log_is_json(tk, tmp_path, cell):
    trainer = logged_trainer(tk, tmp_path)
    name, text = ffi.new("char[]", b"name"), ffi.new("char[]", cell.encode())
    headings, cells = ffi.new("char *[]", [name]), ffi.new("char *[]", [text, name])
    kind = ffi.typeof("tk_record_kind").relements["TK_RECORD_TABLE"]
    tk.log_record(trainer, kind=kind, name=name, table=[1, 2, headings, cells])
    tk.close(trainer)
    line = (tmp_path / "logs-rank0.txt").read_text(encoding="utf-8")
    assert json.loads(line.removeprefix("[table]: name: ")) == [{"name": cell}, {"name": "name"}]
