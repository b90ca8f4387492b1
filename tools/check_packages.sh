#!/usr/bin/env bash
# Builds the packages, installs each into a fresh environment outside the checkout, and checks it as a user would.
# It needs nvcc, and checks the last commit. Each argument is another Python to check a wheel on, such as python3.14t.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" source

# Installs a package beside this NumPy and nothing else, and verifies it. Then it runs the README's example, and the
# tests that call from many threads.
check() {
  echo "== $1, with $2"
  rm -rf user && "${3:-python3}" -m venv user && user/bin/pip install --quiet --no-cache-dir "$1" "$2"
  user/bin/pkc info | grep -E '^(numpy|cuda)'
  user/bin/pkc verify 2>&1 | tail -n 1
  user/bin/pip install --quiet scikit-learn pytest "$2"
  user/bin/python source/examples/digits.py | tail -n 3
  user/bin/pytest --quiet source/tests/test_process.py -k "threads or callers or gil" | tail -n 1
}

# The README's first command, where `check` has just installed this package.
generate() {
  echo "== pkc generate, from $1"
  user/bin/pip install --quiet "pkc[llm]" "torch==2.13.0"
  user/bin/pkc generate HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?" --chat --quantize Q8_0 --seed 1 \
    --temperature 0.3 --check
}

python3 -m venv tools && tools/bin/pip install --quiet build auditwheel patchelf cibuildwheel
for target in linux:x86_64 linux:aarch64 macos:arm64; do
  tools/bin/cibuildwheel --print-build-identifiers --platform "${target%:*}" --archs "${target#*:}" source
done

PKC_CUDA=ON tools/bin/python -m build --outdir dist source > build.log  # the sdist, then a wheel from it
PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir wheelhouse dist/*.whl 2> repair.log
wheel=$(echo wheelhouse/*.whl)
echo "$wheel: $(stat --format %s "$wheel") bytes"
[ "$(stat --format %s "$wheel")" -lt 30000000 ]

check "$wheel" "numpy==1.26.0"
check "$wheel" numpy
generate "$wheel"
user/bin/python -X importtime -c 'import numpy, pkc' 2>&1 |
  awk '$NF == "pkc" { print "import pkc adds " $5 / 1000 " ms"; exit $5 >= 20000 }'

for python in "$@"; do
  rm -rf other builder && "$python" -m venv builder
  PKC_CUDA=OFF builder/bin/pip wheel --quiet --no-deps --wheel-dir other ./source
  check other/*.whl numpy "$python"
done

# With no nvcc on the PATH.
mkdir bin && find /usr/bin/ -maxdepth 1 ! -name nvcc -exec ln -s -t bin {} +
ln -sf "$(python3 -c 'import sys; print(sys.executable)')" bin/python3
PATH=$work/bin check "git+file://$checkout" numpy
generate "git+file://$checkout"
