#!/usr/bin/env bash
# Published models of images and sound must give the stored hashes, alone and in a batch, under three settings of
# PyTorch's instruction set, the backend and the threads. It needs the `test` extra and timm.
set -euo pipefail
cd "$(dirname "$0")/../tests/pytorch"

check() {
  env "${@:2}" python real_perception.py --backend "$1" | diff - stored/real_perception_hashes.json
  echo "the same with $*"
}
check auto OMP_NUM_THREADS=1
check auto OMP_NUM_THREADS=3 ATEN_CPU_CAPABILITY=default
check scalar OMP_NUM_THREADS=2
