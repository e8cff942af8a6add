#!/bin/sh
# Adds the judges of our logs and exports to the folder that install_peers.sh made: each service's
# own reader or server, ONNX's checker and runtime, an S3 server, Hugging Face's packages, and
# the usual packages for metrics.
set -eu
prefix=$1

# uv takes seconds for these, where pip takes minutes.
PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip install --quiet uv
# Later releases of wandb have no reader for an offline run.
"$prefix/bin/uv" pip install --quiet --system-certs --python "$prefix/bin/python" \
    'tensorboard==2.*' 'mlflow==3.*' 'wandb==0.28.2' 'comet_ml==3.*' 'neptune==1.14.0' \
    'onnx==1.*' 'onnxruntime==1.*' 'boto3==1.*' 'transformers==5.*' 'peft==0.*' \
    'seqeval==1.*' 'rouge-score==0.1.*' 'sacrebleu==2.*' 'jiwer==4.*'

# Without micromamba there is no S3 server, and its tests say that they are skipped.
if command -v micromamba >/dev/null 2>&1; then
    rm -rf "$prefix/seaweedfs"
    micromamba create --quiet --yes --prefix "$prefix/seaweedfs" --channel conda-forge 'seaweedfs=4.*'
fi
touch "$prefix/services-installed"
