#!/usr/bin/env bash
# On a machine with a GPU: builds pkc for it, runs every test that uses it, and prints the benchmark's GPU table.
# It needs nvcc, and a `python` with a CUDA build of PyTorch, pytest, ml_dtypes, scikit-build-core and Cython.
# liger-kernel adds a peer; CuPy, JAX and transformers add tests.
set -euo pipefail
cd "$(dirname "$0")/.."
PKC_CUDA=ON python -m pip install --no-build-isolation --no-deps .
python -m pkc verify --backends cuda
python -m pytest --quiet -k "gpu or cuda or test_shards" tests/test_{values,layouts,shards,contracts}.py \
  tests/pytorch/test_{gpu,functions,autograd,distributed}.py
python -m pkc bench --backends cuda --types float32,bfloat16 --json gpu.json "$@"
