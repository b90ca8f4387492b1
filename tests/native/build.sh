#!/usr/bin/env bash
# Builds one of the C++ checks. Each has a folder of its own, since tests run side by side.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=build/$1
mkdir -p "$folder"

# .ci/run starts a build ahead of its test, which then waits here.
exec 9> "$folder/lock"
flock 9
# Another version of CMake than the folder's own would compile everything again.
cmake=$(grep -soP '^CMAKE_COMMAND:INTERNAL=\K.*' "$folder/CMakeCache.txt") && [ -x "$cmake" ] || cmake=cmake
"$cmake" -B "$folder" -DCMAKE_CXX_COMPILER=g++
"$cmake" --build "$folder" --target "$1" --parallel "$(nproc)"
