import gc
import os
import random
import sys

# Between ops, PyTorch's threads would spin on the cores that ours need. It reads this on import.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
import torch
from binding import ROOT, Context

sys.path.insert(0, str(ROOT / "tests" / "bench"))
# A mistake in a test must not reach the real hub. test_hub.py lifts this for its own server.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TRAINKIT_NO_SPEED_WARNING"] = "1"
# The references' packages make millions of lasting objects, which each collection walks again.
gc.set_threshold(100_000)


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
