import re
import subprocess
import sys
from pathlib import Path

import count_instructions
import pytest

import pkc
from pkc.contracts import CONTRACTS, QUANTIZED, channel_norms, convolution, functions, pooling

FLAGS = ["-std=c++20", "-fmad=false", "-DPKC_TARGET=gpu", "-DPKC_GPU", f"-I{Path(__file__).parent}/../src"]
REFINED_RECIPROCAL = r"rcp\.approx\.ftz\.f32 (%\w+), %\w+;(?=(?s:.{0,400}?)fma\.rn\.f32\s+%\w+, \1, %\w+, \1;)"


def fewest_kernels(op):
    """One for each type, unless the op has one type, or converts its operands as it reads them."""
    if op in ("dropout_eval", "_ctc_paths", *QUANTIZED, *functions.FLOAT64_BOUNDS):
        return 1
    converting = [contract.op for family in (convolution, pooling, channel_norms) for contract in family.CONTRACTS]
    return 2 if op in converting else 4


@pytest.mark.needs_cpu_build
def test_a_build_without_cuda_says_so():
    with pytest.raises(pkc.BackendUnavailableError, match="without CUDA"):
        pkc.ptx("sigmoid")


@pytest.mark.needs_cuda_build
@pytest.mark.parametrize("op", CONTRACTS)
def test_no_instruction_could_change_a_bit(op):
    text = pkc.ptx(op.upper())
    assert text.count(".entry") >= fewest_kernels(op)
    # An estimate of a reciprocal is allowed where it is refined at once, as the next test shows that ptxas does.
    text = re.sub(REFINED_RECIPROCAL, "", text)
    # An add or a multiply with no rounding mode is one that ptxas may fuse.
    assert not re.findall(
        r"\.approx|\.ftz|div\.full|atom\.(?!shared\.add\.u32)|\b(?:add|sub|mul|mad)\.f(?:32|64)", text
    )


def steps_after_the_estimate(tmp_path, expression, architecture):
    kernel = f"__global__ void divide(float* p) {{ const float a = *p; *p = {expression}; }}"
    (source := tmp_path / "divide.cu").write_text(f'#include "core/lane.h"\n{kernel}')
    subprocess.run(["nvcc", "-fatbin", f"-arch=sm_{architecture}", *FLAGS, source, "-o", tmp_path / "code"], check=True)
    code = count_instructions.cuobjdump(tmp_path / "code", architecture, "-sass").partition("STG")[0]
    return re.findall(r"\b(?:MUFU\.RCP|FFMA|FADD|FMUL)", code)


@pytest.mark.needs_nvcc
@pytest.mark.needs_cuobjdump
@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_the_reciprocal_takes_the_steps_of_an_exact_one(tmp_path, architecture):
    """ptxas negates the residual in a step of its own, where pkc negates one of its factors."""
    exact = steps_after_the_estimate(tmp_path, "1 / a", architecture)
    ours = steps_after_the_estimate(tmp_path, "pkc::gpu::reciprocal_of_normal(a)", architecture)
    assert (exact, ours) == (["MUFU.RCP", "FFMA", "FADD", "FFMA"], ["MUFU.RCP", "FFMA", "FFMA"])


@pytest.mark.needs_sm_90_build
@pytest.mark.needs_cuobjdump
def test_plain_calls_keep_to_their_counts_of_instructions_and_registers():
    done = subprocess.run([sys.executable, count_instructions.__file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.needs_sm_90_build
@pytest.mark.needs_cuobjdump
def test_products_and_attention_keep_nothing_on_the_stack():
    usage = count_instructions.cuobjdump(Path(pkc._kernels.__file__).with_name("libpkc_cuda.so"), 90, "-res-usage")
    stacks = re.findall(r"Function \w+(?:product|rows|query|key)_kernel\w+:\s+REG:\d+ STACK:(\d+)", usage)
    assert set(stacks) == {"0"}


def assert_no_spills(source, architecture, *flags):
    command = ["nvcc", "-cubin", f"-arch=sm_{architecture}", "-Xptxas=-v", *flags, source, "-o", f"{source}.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes spill", done.stdout + done.stderr)) == {"0"}


@pytest.mark.needs_cuda_build
@pytest.mark.needs_nvcc
@pytest.mark.parametrize(
    ("op", "architecture"),
    [
        ("sigmoid", 75),
        ("dropout_eval", 80),
        ("bias_silu_backward", 89),
        ("log_softmax", 80),
    ],
)
def test_it_assembles_with_no_spills(op, architecture, tmp_path):
    (source := tmp_path / "op.ptx").write_text(text := pkc.ptx(op))
    assert_no_spills(source, max(architecture, int(re.search(r"\.target sm_(\d+)", text)[1])))


@pytest.mark.needs_nvcc
def test_the_code_for_the_oldest_gpu_compiles(tmp_path):
    """It takes the other side of every test of __CUDA_ARCH__."""
    lines = ['#include "cuda/kernel.h"', '#include "ops/softmax.h"', "namespace pkc::gpu { PKC_KERNEL(LogSoftmax) }"]
    (source := tmp_path / "op.cu").write_text("\n".join(lines))
    assert_no_spills(source, 75, *FLAGS)
