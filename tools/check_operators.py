"""Runs PyTorch's own samples of every operator inside `reproducible`, forward and backward.

    python tools/check_operators.py [NAME ...]

Each must be refused, or else be close to PyTorch's result and have one hash under three settings of the instruction
set, backend and thread count.
"""

import contextlib
import hashlib
import itertools
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import pkc
import pkc.torch

TYPES = (torch.float32, torch.bfloat16, torch.int64)
MOST_SAMPLES = 24
# Only hashed. PyTorch has other random draws, orders ties in its own way, and loses more digits in the last two.
NOT_COMPARED = (
    *("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential", "dropout", "multi_head"),
    *("sort", "topk", "logit", "layer_norm"),
)
UNWRITTEN = ("empty", "resize", "as_strided")


def copied(x: torch.Tensor) -> torch.Tensor:
    return x.detach().clone().requires_grad_(x.requires_grad)


def results_of(op: Any, sample: Any, dtype: torch.dtype) -> list[torch.Tensor]:
    """The outputs and the gradients, and those of the in-place and `out=` forms."""
    arguments, keywords = tree_map_only(torch.Tensor, copied, ((sample.input, *sample.args), sample.kwargs))
    torch.manual_seed(0)
    output = op.op(*arguments, **keywords)
    results = [each for each in tree_leaves(output) if isinstance(each, torch.Tensor) and each.layout == torch.strided]
    inputs = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor) and each.requires_grad]
    outputs = [each for each in results if each.requires_grad and each.is_floating_point()]
    if outputs and inputs:
        upstream = [(torch.arange(each.numel()) % 7 - 3).view(each.shape).to(each.dtype) for each in outputs]
        gradients = torch.autograd.grad(outputs, inputs, upstream, allow_unused=True)
        results += [each for each in gradients if each is not None]
    with torch.no_grad():
        if isinstance(output, torch.Tensor) and op.supports_out and dtype == torch.float32:
            results.append(op.op(*arguments, **keywords, out=output.new_empty(0)))
        keeps_type = getattr(output, "dtype", None) == getattr(arguments[0], "dtype", "none")
        if op.inplace_variant and keeps_type and not sample.broadcasts_input:
            results.append(op.inplace_variant(*arguments, **keywords))
    results = [each.detach().resolve_conj().resolve_neg() for each in results]
    return [torch.view_as_real(each) if each.is_complex() else each for each in results]


def bits(x: torch.Tensor) -> bytes:
    """With one NaN for all."""
    x = x.double().masked_fill(x.isnan(), 12345.678) if x.is_floating_point() else x
    return x.contiguous().numpy().tobytes()


def difference(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> str | None:
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        share = 0.06 if b.dtype == torch.bfloat16 else 2e-4
        largest = b.nan_to_num(0, 0, 0).abs().max().item() if b.numel() and b.is_floating_point() else 0
        try:
            torch.testing.assert_close(a, b, rtol=share, atol=share * (largest + 0.1), equal_nan=True)
        except AssertionError as error:
            return f"result {index}: {' '.join(str(error).split())[:200]}"
    return None


def samples_of(op: Any, dtype: torch.dtype) -> Iterator[Any]:
    needs_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    with contextlib.suppress(pkc.torch.NotReproducibleError):
        for sample in itertools.islice(op.sample_inputs("cpu", dtype, needs_gradient), MOST_SAMPLES):
            if not (op.name.endswith("_norm") and "-0.5" in sample.summary()):  # pkc's norms take no negative eps
                yield sample


def with_stock_results(op: Any, dtype: torch.dtype, samples: list[Any]) -> Iterator[tuple[Any, list[torch.Tensor]]]:
    for sample in samples:
        with contextlib.suppress(Exception):  # PyTorch itself lacks some forms
            yield sample, results_of(op, sample, dtype)


def outcome(op: Any, dtype: torch.dtype, expected: list[Any]) -> str:
    digest, ran = hashlib.sha256(), False
    for sample, theirs in expected:
        try:
            ours = results_of(op, sample, dtype)
        except pkc.torch.NotReproducibleError:
            continue
        except Exception as error:
            return f"WRONG: raised {error!r:.200} on {sample.summary():.300}"
        is_random = any(word in op.name for word in NOT_COMPARED) or sample.kwargs.get("dropout_p")
        if not is_random and (why := difference(ours, theirs)):
            return f"WRONG: {why} on {sample.summary():.300}"
        digest.update(b"".join(map(bits, ours)))
        ran = True
    return digest.hexdigest()[:16] if ran else "refused"


def outcomes(names: list[str], backend: str) -> dict[str, str]:
    """For each operator and type: "refused", a hash, or what is wrong."""
    from torch.testing._internal.common_methods_invocations import op_db

    ops = [op for op in op_db if (op.name in names or not names) and not any(word in op.name for word in UNWRITTEN)]
    with pkc.torch.reproducible(backend):  # so that the samples are the same everywhere
        drawn = [(op, dtype, list(samples_of(op, dtype))) for op in ops for dtype in TYPES if dtype in op.dtypes]
    cases = [(op, dtype, list(with_stock_results(op, dtype, samples))) for op, dtype, samples in drawn]
    with pkc.torch.reproducible(backend):
        return {f"{op.full_name} {dtype}": outcome(op, dtype, expected) for op, dtype, expected in cases}


def main() -> int:
    warnings.simplefilter("ignore")
    if backend := os.environ.get("PKC_CHECK_BACKEND"):
        print(json.dumps(outcomes(sys.argv[1:], backend)))
        return 0
    runs = []
    for capability, backend, threads in (("default", "scalar", "1"), ("avx2", "auto", "3"), ("avx512", "auto", "2")):
        settings = {"ATEN_CPU_CAPABILITY": capability, "PKC_CHECK_BACKEND": backend, "OMP_NUM_THREADS": threads}
        printed = subprocess.check_output([sys.executable, *sys.argv], env=os.environ | settings, text=True)
        runs.append(json.loads(printed.splitlines()[-1]))
    faults = 0
    for name in runs[0]:
        found = {run[name] for run in runs}
        wrong = [each for each in found if each.startswith("WRONG")]
        if wrong or len(found) > 1:
            faults += 1
            print(name, wrong[0] if wrong else "has more than one hash")
    refused = sum(each == "refused" for each in runs[0].values())
    print(f"{len(runs[0])} operators and types: {refused} refused, {faults} wrong")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
