import random
import sys

import pytest
import torch
from binding import ROOT, Context

sys.path.insert(0, str(ROOT / "tests" / "bench"))


@pytest.fixture
def tk():
    torch.manual_seed(0)
    context = Context(threads=2)
    yield context
    context.destroy()


@pytest.fixture(params=range(12))
def rng(request, tk):
    torch.manual_seed(request.param)
    return random.Random(request.param)
