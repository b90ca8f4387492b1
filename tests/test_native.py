"""Builds the C++ checks, and runs them under their sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.needs_gcc


def checked(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout.strip()


def built(target):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # with the test extra's CMake
    checked("tests/native/build.sh", target, env=os.environ | {"PATH": path})
    return ROOT / "build" / target / "tests" / "native"


@pytest.mark.needs_nvcc  # for the toolkit's headers
def test_the_cuda_kernels_on_the_host():
    environment = {"PKC_TEST_HOST_CUDA": str(built("host_cuda") / "libcuda.so.1")}
    if os.environ.get("PKC_TEST_SANITIZE") != "0":
        libraries = [checked("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
        environment["LD_PRELOAD"] = " ".join(libraries)
        environment["ASAN_OPTIONS"] = "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16"
    names = ["host_cuda", "launch_shapes", "differential", "layouts", "values", "layer_values", "shards", "contracts"]
    files = [f"tests/test_{name}.py" for name in (*names, "axes")]
    files.append("tests/test_quantized.py::test_a_product_follows_its_definition")
    assert " passed" in checked(
        sys.executable,
        "-m",
        "pytest",
        "-xq",
        "--capture=sys",
        "-k",
        "not saved_statistics",
        *files,
        env=os.environ | environment,
    )


def test_the_pool_under_thread_sanitizer():
    # Older ThreadSanitizers cannot start under newer kernels' address randomisation.
    assert checked("setarch", "--addr-no-randomize", built("pool_stress") / "pool_stress") == "0 wrong rounds"


@pytest.mark.needs_narrow_x86
def test_the_avx512_backend_compiles():
    assert built("avx512_syntax").is_dir()
