#!/bin/sh
# Installs PyTorch and safetensors, the outside references, into the folder given.
# conda-forge has a CPU-only PyTorch; PyPI's brings gigabytes of CUDA, so it is the fallback.
set -eu
prefix=$1

rm -rf "$prefix"
if command -v micromamba >/dev/null 2>&1; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
        'pytorch-cpu=2.14.*=cpu_mkl*' numpy safetensors cffi pytest
else
    python3 -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet 'torch==2.14.*' numpy safetensors cffi pytest
fi
"$prefix/bin/python" -c 'import safetensors, torch; print("PyTorch", torch.__version__)'
touch "$prefix/installed"
