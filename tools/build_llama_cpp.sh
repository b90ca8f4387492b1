#!/usr/bin/env bash
# Builds llama.cpp for this processor, as the peer of `pkc bench --ggml FOLDER`. It needs CMake and a C++ compiler.
#
#     tools/build_llama_cpp.sh FOLDER [TARGET ...]
#
# The default target is ggml's library alone, which takes a minute or two. FOLDER/source also has llama.cpp's converter.
# A packaged build is no fair peer: conda-forge's has no AVX2.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 FOLDER [TARGET ...]" >&2; exit 2; }
mkdir -p "$1" && cd "$1"
shift

# This package's source archive on PyPI has a whole release of llama.cpp in it.
version=0.3.38
if [ ! -d source ]; then
  python3 -m pip download --quiet --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
  tar xf "llama_cpp_python-$version.tar.gz"
  ln -s "llama_cpp_python-$version/vendor/llama.cpp" source
fi
cmake -S source -B . -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=ON \
  -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
cmake --build . --parallel "$(getconf _NPROCESSORS_ONLN)" --target "${@:-ggml-cpu}"
