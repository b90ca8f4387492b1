"""Compiles the native code for macOS on Arm, with the Darwin headers that Zig carries. Linking needs Apple's SDK."""

import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from draws import some_of

pytestmark = pytest.mark.needs_zig
ROOT = Path(__file__).parent.parent
INTEGERS = ROOT / "src/cpu/integers/kernels.cpp"
SOURCES = {path.name: path for path in sorted(ROOT.glob("src/cpu/*/*.cpp")) if path != INTEGERS}
# These are built like the families, for each lane type.
SHARED = sorted(name for name, path in SOURCES.items() if path.parent.name != "runtime")
OPTIONS = ["-target", "aarch64-macos.11.0", "-std=c++20", "-O0", "-g0", "-fno-sanitize=undefined"]
OPTIONS += ["-DPKC_NO_FORCED_INLINING", "-Isrc"]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    python("cmake", f"-Dgenerated={folder}", "-P", "cmake/op_list.cmake")
    return folder


def python(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr[-6000:]


def assert_compiles(source, flags, folder):
    python("ziglang", "c++", *OPTIONS, *flags, "-c", source, "-o", folder / "unit.o")
    assert (folder / "unit.o").read_bytes().startswith(bytes.fromhex("cffaedfe"))  # Mach-O


def assert_is_valid(source, flags, folder):
    """All but the making of code, which takes most of the time. `zig c++` insists on that, and has the headers."""
    python("ziglang", "c++", *OPTIONS, *flags, "-E", source, "-o", folder / "unit.ii")
    python("ziglang", "clang", "--target=arm64-apple-macos11", "-std=c++20", "-fsyntax-only", folder / "unit.ii")


@pytest.mark.parametrize("name", sorted(SOURCES.keys() - set(SHARED)))
def test_the_runtime_compiles(name, generated, tmp_path):
    assert_compiles(SOURCES[name], [f"-I{generated}", "-DPKC_TARGET=baseline"], tmp_path)


@pytest.mark.parametrize(
    ("lanes", "header"), some_of([("Floats", "neon"), ("float", "scalar"), ("Doubles", "doubles")])
)
def test_the_kernels_compile(lanes, header, generated, tmp_path):
    sources = [*generated.glob("*.cpp"), *(SOURCES[name] for name in SHARED)]
    (tmp_path / "all.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    flags = ["-DPKC_TARGET=lanes", f"-DPKC_LANES={lanes}", f'-DPKC_LANES_HEADER="cpu/simd/{header}.h"']
    # Only the making of code can refuse an intrinsic or an assembler's constraint.
    check = assert_compiles if header == "neon" else assert_is_valid
    check(tmp_path / "all.cpp", flags, tmp_path)


def test_the_integer_kernels_compile(generated, tmp_path):
    flags = ["-DPKC_TARGET=neon_integers", "-DPKC_VECTOR_BYTES=16", '-DPKC_INTEGERS_HEADER="cpu/integers/arm.h"']
    assert_is_valid(INTEGERS, [f"-I{generated}", *flags], tmp_path)


def test_the_bindings_compile(generated, tmp_path):
    source = tmp_path / "_kernels.cpp"
    python(
        "cython", "--cplus", "--module-name=pkc._kernels", "-Ipyx", f"-I{generated}", "-o", source, "pyx/_kernels.pyx"
    )
    # This Python's and NumPy's headers stand in for a Mac's. They were configured to find Linux's endian.h.
    (tmp_path / "endian.h").write_text("#include <machine/endian.h>")
    dlpack = Path(find_spec("tvm_ffi").origin).with_name("include") / "dlpack"
    folders = [
        f"-I{folder}"
        for folder in ("pyx", generated, tmp_path, dlpack, sysconfig.get_path("include"), np.get_include())
    ]
    names = [f'-DPKC_{name}=""' for name in ("VERSION", "COMPILER", "CUDA_ARCHITECTURES")]
    assert_is_valid(source, [*folders, *names, "-DPKC_TARGET=baseline"], tmp_path)
