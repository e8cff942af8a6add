"""time_imports.py SCRIPT ARGUMENTS...: runs a script, then prints how long all its imports took.

PyTorch and transformers import much of themselves on first use, long after a script's first lines,
and partly through importlib, which `python -X importtime` does not see.
"""

import importlib._bootstrap as machinery
import runpy
import sys
import time
from pathlib import Path

find_and_load = machinery._find_and_load
seconds = 0.0


def timed_find_and_load(*arguments: object) -> object:
    global seconds
    before, start = seconds, time.perf_counter()
    try:
        return find_and_load(*arguments)
    finally:
        seconds = before + time.perf_counter() - start  # This covers the imports inside it.


if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    machinery._find_and_load = timed_find_and_load
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        print(f"\nimport_seconds={seconds:.4f}")
