"""`gemm:MxNxK` in OpenBLAS, through PyPI's NumPy. Arguments and output are peer_torch.py's."""

import argparse
import os
import statistics
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--seconds", type=float, default=3)
parser.add_argument("name")
options = parser.parse_args()

# OpenBLAS reads these as it loads. Without the last two it picks its best kernels itself.
os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
import numpy as np  # noqa: E402

assert "openblas" in np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
m, n, k = map(int, options.name.removeprefix("gemm:").split("x"))
a, b, c = (np.random.randn(*shape).astype(np.float32) for shape in [(m, k), (k, n), (m, n)])
times, end = [], time.perf_counter() + options.seconds
while len(times) < 5 or time.perf_counter() < end:
    start = time.perf_counter()
    np.matmul(a, b, out=c)
    times.append(time.perf_counter() - start)
print(f"{options.name} gflops={2e-9 * m * n * k / statistics.median(times[2:]):.1f}")
