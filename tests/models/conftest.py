"""Tests of real checkpoints. They share the binding and the helpers of tests/interop."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "interop"))

from binding import Context


@pytest.fixture
def tk():
    torch.manual_seed(0)
    context = Context(threads=2)
    yield context
    context.destroy()
