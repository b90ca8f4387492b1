import re
import shutil
import subprocess
from pathlib import Path

import pytest

import pkc
from pkc.contracts import CONTRACTS

BUILT = bool(pkc._kernels._describe()["cuda_architectures"])
needs_ptx = pytest.mark.skipif(not BUILT, reason="pkc was built without CUDA")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")


@pytest.mark.skipif(BUILT, reason="pkc was built with CUDA")
def test_a_build_without_cuda_says_so():
    with pytest.raises(pkc.BackendUnavailableError, match="without CUDA"):
        pkc.ptx("sigmoid")


@needs_ptx
@pytest.mark.parametrize("op", CONTRACTS)
def test_no_instruction_could_change_a_bit(op):
    text = pkc.ptx(op.upper())
    assert text.count(".entry") >= (1 if op == "dropout_eval" else 4)
    # An add or a multiply with no rounding mode is one that ptxas may fuse.
    assert not re.findall(r"\.approx|\.ftz|div\.full|atom\.|\b(?:add|sub|mul|mad)\.f(?:32|64)", text)


def assert_no_spills(source, architecture, *flags):
    command = ["nvcc", "-cubin", f"-arch=sm_{architecture}", "-Xptxas=-v", *flags, source, "-o", f"{source}.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes spill", done.stdout + done.stderr)) == {"0"}


@needs_ptx
@needs_nvcc
@pytest.mark.parametrize(
    ("op", "architecture"),
    [("sigmoid", 75), ("dropout_eval", 80), ("bias_silu_backward", 89), ("log_softmax", 80), ("cross_entropy", 90)],
)
def test_it_assembles_with_no_spills(op, architecture, tmp_path):
    (source := tmp_path / "op.ptx").write_text(text := pkc.ptx(op))
    assert_no_spills(source, max(architecture, int(re.search(r"\.target sm_(\d+)", text)[1])))


@needs_nvcc
def test_the_code_for_the_oldest_gpu_compiles(tmp_path):
    """It takes the other side of every test of __CUDA_ARCH__."""
    lines = ['#include "cuda/kernel.h"', '#include "ops/softmax.h"', "namespace pkc::gpu { PKC_KERNEL(LogSoftmax) }"]
    (source := tmp_path / "op.cu").write_text("\n".join(lines))
    assert_no_spills(source, 75, "-std=c++20", "-fmad=false", "-DPKC_TARGET=gpu", f"-I{Path(__file__).parent}/../src")
