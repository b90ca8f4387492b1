#!/usr/bin/env bash
# Checks the same bits from other compilers and processors, and runs the CPU code under sanitizers.
#
#     tools/check_machines.sh [old-processors] [clang] [aarch64] [aarch64-models] [sanitizers] [cuda-12]
#
# Run it on x86-64 Debian, as root for aarch64, where `python` has pkc and its test extra. It needs the packages
# qemu-user, clang, libclang-rt-dev, g++-aarch64-linux-gnu and mmdebstrap. cuda-12 needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=${PKC_WORK:-$checkout/build/machines}
python=$(python -c 'import sys; print(sys.executable)')
mkdir -p "$work" && cd "$work"
export PKC_CUDA=OFF

# Installs a build of the checkout into a folder of its own.
build() {
  "$python" -m pip install --quiet --no-deps --upgrade --target "$work/$1" "${@:2}" "$checkout"
}

old-processors() {
  for pair in Nehalem:scalar Haswell:scalar,avx2; do
    qemu-x86_64 -cpu "${pair%:*}" "$python" - "${pair#*:}" 2> >(grep -v "TCG doesn't support" >&2) <<'PYTHON'
import sys
import pkc, pkc.cli
present = sys.argv[1].split(",")
assert list(pkc.backends()) == present, pkc.backends()
assert pkc.sigmoid(0.0) == 0.5
for backend in {"avx2", "avx512"} - set(present):
    try:
        sys.exit(f"{backend} ran: {pkc.sigmoid(0.0, backend=backend)}")
    except pkc.BackendUnavailableError as error:
        print(error)
sys.exit(pkc.cli.main(["verify", "--backends", present[-1]]))
PYTHON
  done
}

clang() {
  CXX=clang++ build clang
  PYTHONPATH=$work/clang "$python" -m pkc info | grep Clang
  PYTHONPATH=$work/clang "$python" -m pkc verify
}

aarch64() {
  local root=$work/arm64 version compiler
  [ -d "$root" ] || mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libpython3-dev,libstdc++6 bookworm "$root"
  version=$(readlink "$root/usr/bin/python3")
  "$python" -m pip install --quiet --upgrade --target aarch64 --only-binary :all: --platform manylinux_2_28_aarch64 \
    --python-version "${version#python}" numpy ml_dtypes pytest
  for compiler in aarch64-linux-gnu-g++ "clang++ --target=aarch64-linux-gnu"; do
    CXX=$compiler CXXFLAGS="-I$root/usr/include/$version -idirafter $root/usr/include" \
      build aarch64 -Ccmake.define.CMAKE_SYSTEM_NAME=Linux -Ccmake.define.CMAKE_SYSTEM_PROCESSOR=aarch64
    PYTHONPATH=aarch64 qemu-aarch64 -L "$root" "$root/usr/bin/python3" -m pkc verify
    PYTHONPATH=aarch64 PKC_TEST_DRAWS=0.2 qemu-aarch64 -L "$root" "$root/usr/bin/python3" -m pytest --quiet \
      -k "test_differential or test_shards or fpcr or rounding_mode" "$checkout"/tests/test_{differential,shards,process}.py
  done
}

# Whole models and their replies against the hashes from x86-64, with the build that `aarch64` left. PyTorch for Arm takes 5 GB.
aarch64-models() {
  local root=$work/arm64 version cpu pair platforms=()
  version=$(readlink "$root/usr/bin/python3")
  for glibc in {17..28}; do platforms+=(--platform "manylinux_2_${glibc}_aarch64"); done
  [ -d aarch64-torch ] || "$python" -m pip install --quiet --no-compile --target aarch64-torch --only-binary :all: \
    "${platforms[@]}" --platform manylinux2014_aarch64 --python-version "${version#python}" \
    $("$python" -m pip freeze | grep -E '^(torch|transformers|gguf)==' | cut -d+ -f1)
  # PyTorch reads which processor it is on from these files, and crashes on the host's.
  mkdir -p "$root/proc" "$root/sys/devices/system/cpu/cpu0/regs/identification"
  echo 0x00000000410fd083 > "$root/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"
  for cpu in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n' "$cpu"
    printf 'CPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n'
  done > "$root/proc/cpuinfo"
  for pair in families:model llm_models:reply; do
    PYTHONPATH=aarch64:aarch64-torch qemu-aarch64 -cpu cortex-a72 -L "$root" "$root/usr/bin/python3" \
      "$checkout/tests/pytorch/${pair%:*}.py" | diff - "$checkout/tests/pytorch/stored/${pair#*:}_hashes.json"
  done
}

sanitizers() {
  # GCC takes many times as long to build this.
  PKC_SANITIZE=address,undefined CXX=clang++ build sanitizers -Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1
  # Where `new` would throw, AddressSanitizer aborts, so the test of scratch that cannot be had is left out.
  PYTHONPATH=$work/sanitizers ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
    LD_PRELOAD="$(clang++ -print-file-name=libclang_rt.asan-x86_64.so) $(clang++ -print-file-name=libstdc++.so)" \
    "$python" -m pytest --quiet --capture=sys -k "not million and not 2_to_the_31 and not 64_bits and not cannot_be_had" \
    "$checkout"/tests/test_{contracts,values,layer_values,products,layouts,differential,shards,memory,bad_input,masked_arrays}.py
}

# The wheels' toolkit, for the wheels' GPUs, and then the oldest toolkit that pkc supports.
cuda-12() {
  local architectures pair toolkit
  architectures=$(grep -oP 'PKC_CUDA_ARCHITECTURES = "\K[^"]+' "$checkout/pyproject.toml")
  for pair in "12.9:$architectures" 12.2:80-real; do
    toolkit=$work/cuda-${pair%:*}
    [ -d "$toolkit" ] || micromamba create --yes --quiet --prefix "$toolkit" --channel conda-forge --override-channels \
      "cuda-version=${pair%:*}" cuda-nvcc-impl cuda-cudart-static cuda-cuobjdump cuda-nvdisasm
    PATH=$toolkit/bin:$PATH PKC_CUDA=ON PKC_CUDA_ARCHITECTURES=${pair#*:} build cuda-12
    PATH=$toolkit/bin:$PATH PYTHONPATH=$work/cuda-12 "$python" -m pytest --quiet "$checkout/tests/test_ptx.py"
    ls -l cuda-12/pkc/libpkc_cuda.so
  done
}

[ $# -gt 0 ] || set -- old-processors clang aarch64 aarch64-models sanitizers cuda-12
for check; do
  echo "== $check"
  "$check"
done
