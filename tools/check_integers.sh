#!/usr/bin/env bash
# Checks the quantised kernels of every instruction set on one x86-64 machine: through SIMDe, or under qemu for Arm.
# It needs Debian's libsimde-dev, qemu-user and g++-aarch64-linux-gnu.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p build
program=build/integer_kernels

# check NAME HEADER VECTOR_BYTES RUNNER COMPILER [FLAG ...]
check() {
  "${@:5}" -std=c++20 -O1 -ffp-contract=off -fno-strict-aliasing -Wno-psabi -static -Isrc -o "$program" -DPKC_TARGET=checked \
    -DPKC_INTEGERS_HEADER="\"cpu/integers/$2\"" -DPKC_VECTOR_BYTES="$3" tests/native/integer_kernels.cpp
  echo -n "$1: "
  $4 "$program"
}

simde=(g++ -mavx2 -mfma -mf16c -DPKC_EMULATED)
check avx_vnni x86.h 32 env "${simde[@]}" -DPKC_VNNI
check avx512 x86.h 64 env "${simde[@]}"
check avx512_vnni x86.h 64 env "${simde[@]}" -DPKC_VNNI
check neon arm.h 16 "qemu-aarch64 -cpu cortex-a72" aarch64-linux-gnu-g++
check dotprod arm.h 16 "qemu-aarch64 -cpu neoverse-n1" aarch64-linux-gnu-g++ -march=armv8.2-a+dotprod
check i8mm arm.h 16 "qemu-aarch64 -cpu max" aarch64-linux-gnu-g++ -march=armv8.2-a+dotprod+i8mm
