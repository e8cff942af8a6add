import os
import random
import sys

import pytest
import torch
from binding import ROOT, Context

sys.path.insert(0, str(ROOT / "tests" / "bench"))
# A mistake in a test must not reach the real hub. test_hub.py lifts this for its own server.
os.environ["HF_HUB_OFFLINE"] = "1"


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
