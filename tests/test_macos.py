"""Compiles the native code for macOS on Arm, with the Darwin headers that Zig carries. Linking needs Apple's SDK."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
BASELINE = ["-DPKC_TARGET=baseline"]
UNITS = {path.name: (path, BASELINE) for path in sorted(ROOT.glob("src/cpu/*/*.cpp"))} | {
    f"kernels.cpp in {lanes}": (
        ROOT / "src/cpu/kernels.cpp",
        [f"-DPKC_TARGET=plain_{lanes}", f"-DPKC_LANES={lanes}", '-DPKC_LANES_HEADER="cpu/simd/scalar.h"'],
    )
    for lanes in ("float", "double")
}


def python(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr[-6000:]


def assert_compiles(source, flags, folder):
    target = ["-target", "aarch64-macos.11.0", "-std=c++17", "-O0", "-g0", "-fno-sanitize=undefined"]
    python("ziglang", "c++", *target, "-Isrc", *flags, "-c", source, "-o", folder / "unit.o")
    assert (folder / "unit.o").read_bytes().startswith(bytes.fromhex("cffaedfe"))  # Mach-O


@pytest.mark.parametrize("unit", UNITS)
def test_the_kernels_compile(unit, tmp_path):
    assert_compiles(*UNITS[unit], tmp_path)


def test_the_bindings_compile(tmp_path):
    source = tmp_path / "_kernels.cpp"
    python("cython", "--cplus", "--module-name", "pkc._kernels", "-o", source, "pyx/_kernels.pyx")
    # This Python's and NumPy's headers stand in for a Mac's. They were configured to find Linux's endian.h.
    (tmp_path / "endian.h").write_text("#include <machine/endian.h>")
    folders = [f"-I{folder}" for folder in ("pyx", tmp_path, sysconfig.get_path("include"), np.get_include())]
    names = [f'-DPKC_{name}=""' for name in ("VERSION", "COMPILER", "CUDA_ARCHITECTURES")]
    assert_compiles(source, folders + names, tmp_path)
