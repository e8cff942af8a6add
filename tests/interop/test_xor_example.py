"""examples/minimal/xor.c, the program of the first tutorial."""

import re

import pytest
from binding import ROOT
from test_examples import run


def test_twenty_lines_learn_xor():
    assert len((ROOT / "examples/minimal/xor.c").read_text().splitlines()) <= 20
    done = run("xor")
    assert done.returncode == 0, done.stderr
    outputs = re.findall(r"\[ *(\S+?)\]", (done.stdout + done.stderr).split("\n", 1)[1])
    assert [float(output.lstrip("[")) for output in outputs] == pytest.approx(
        [0, 1, 1, 0], abs=0.05
    )
