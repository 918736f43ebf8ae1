#!/bin/bash
# torch-env.sh FOLDER cpu|gpu: makes a Python with torch, and all else that the tests and mypy import.
set -euo pipefail

folder=$1
others=(numpy pytest pytest-xdist hatchling 'mypy<2')

rm -rf "$folder"
if [ "$2" = cpu ] && command -v micromamba >/dev/null; then
	echo "Installing conda-forge's CPU build of torch into $folder"
	micromamba create -q -y -p "$(realpath -m "$folder")" --override-channels -c conda-forge \
		python=3.12 pip 'pytorch=2.13=cpu_generic*' "${others[@]}"
else
	echo "Installing torch from PyPI into $folder. It takes several GB; TORCH_PYTHON names your own"
	"${PYTHON:-python3}" -m venv "$folder"
	"$folder/bin/pip" install -q torch transformers "${others[@]}"
fi
touch "$folder/ready"
