#!/bin/sh
# Installs the outside references into the folder given: PyTorch, the usual readers of data,
# scikit-learn, Composer, MLPerf's log checker and psutil.
# conda-forge has a CPU-only PyTorch; PyPI's brings gigabytes of CUDA, so it is the fallback.
set -eu
prefix=$1
packages="numpy scipy pandas scikit-learn pillow safetensors cffi pytest"

rm -rf "$prefix"
if command -v micromamba >/dev/null 2>&1; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
        'pytorch-cpu=2.14.*=cpu_mkl*' $packages pip
else
    python3 -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet 'torch==2.14.*' $packages
fi

pip_install() {
    PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip install --quiet "$@"
}
# With their dependencies, these would bring another PyTorch, and torchvision.
pip_install --no-deps 'mosaicml==0.32.*' 'torchmetrics==1.7.*' 'mlperf-logging==4.*'
# What they need in order to be imported. tests/interop/test_composer.py stands in for the rest.
pip_install --no-warn-conflicts 'psutil==7.*' 'pyyaml==6.*' 'tqdm==4.*' 'requests==2.*' \
    'coolname==2.*' 'py-cpuinfo==9.*' 'importlib-metadata==8.*' \
    'lightning-utilities==0.15.*'

"$prefix/bin/python" -c 'import safetensors, torch; print("PyTorch", torch.__version__)'
touch "$prefix/installed"
