"""Runs PyTorch's own samples of every operator inside `reproducible`, forward and backward, and in other layouts.

Each must be refused, or else be close to PyTorch's result, have its strides, and have one hash in any layout and under
three settings of the instruction set, backend and thread count. Where PyTorch raises an error, so must the block.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import subprocess
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from operator_calls import Call, errors_of, in_another_layout, made_odd, samples_of
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

import pkc
import pkc.torch

TYPES = (torch.float32, torch.bfloat16, torch.int64, torch.complex64)
# ATEN_CPU_CAPABILITY, the backend, the threads and the device. The first is also compared with stock PyTorch.
WIDEST = torch.backends.cpu.get_cpu_capability().lower()  # PyTorch crashes if it is told of one that is not there
ON_CPU = [(WIDEST, "auto", "2", "cpu"), ("default", "scalar", "1", "cpu"), ("avx2", "auto", "3", "cpu")]
ON_GPU = [(WIDEST, "auto", "1", "cpu"), (WIDEST, "auto", "1", "cuda")]
# Only hashed. PyTorch has other random draws, orders ties and picks signs in its own way,
# and loses more digits in the last two.
NOT_COMPARED = (
    *("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential", "dropout", "multi_head"),
    *("cauchy", "geometric", "rrelu", "fractional", "_lowrank"),
    *("sort", "topk", "mode", "kthvalue", "svd", "eigh", "logit", "layer_norm"),
)
# An odd call would crash PyTorch's kernel.
UNCHECKED = ("native_batch_norm", "_batch_norm_with", "unsafe", "lu_unpack", "embedding_bag")
ROUGH_IN_16_BITS = ("grid_sample", "matrix_exp")  # in PyTorch
SCALE_FREE = ("linalg.cond", "tensorsolve")  # their tangent along their own input is 0, and so is all rounding
# Errors for nonsense that PyTorch overlooks.
STRICTER = (
    *("eps must", "dropout_p must", "out of bounds for array", "targets must", "Pivots given"),
    *("and bias type", "not support dtype: Long"),
)
LEAST_SHARE = 0.9  # of the operators, which must run in the block
UNWRITTEN = ("empty", "resize", "as_strided")


def copied(x: Tensor, device: str) -> Tensor:
    return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)


def dense_tensors(values: Any) -> list[Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, Tensor) and each.layout == torch.strided]


def real_values(values: Any) -> list[Tensor]:
    tensors = [each.detach().cpu().resolve_conj().resolve_neg() for each in dense_tensors(values)]
    return [torch.view_as_real(each) if each.is_complex() else each for each in tensors]


class Results(NamedTuple):
    values: list[Tensor]  # the outputs and the gradients, and those of the in-place and `out=` forms
    strides: list[Any]  # of the outputs, with and without gradients


def strides_of(output: Any) -> list[Any]:
    """No element is reached by the stride of an axis of one."""
    return [
        [step * (length > 1) for length, step in zip(x.shape, x.stride(), strict=True)]
        for x in dense_tensors(output)
        if x.numel()
    ]


def results_of(op: Any, call: Call, dtype: torch.dtype, device: str = "cpu") -> Results:
    arguments, keywords = tree_map_only(Tensor, lambda x: copied(x, device), call[:2])
    keywords = keywords | {"device": device} if "device" in keywords else keywords
    torch.manual_seed(0)
    output = op.op(*arguments, **keywords)
    results, strides = dense_tensors(output), strides_of(output)
    inputs = [each for each in tree_leaves(arguments) if isinstance(each, Tensor) and each.requires_grad]
    outputs = [each for each in results if each.requires_grad]
    if outputs and inputs:
        upstream = [(torch.arange(each.numel()) % 7 - 3).view(each.shape).to(each) for each in outputs]
        results += dense_tensors(torch.autograd.grad(outputs, inputs, upstream, allow_unused=True))
    with torch.no_grad():
        unrecorded = op.op(*arguments, **keywords)
        results += dense_tensors(unrecorded)
        strides += strides_of(unrecorded)
        if isinstance(output, Tensor) and op.supports_out and dtype in (torch.float32, torch.complex64):
            results.append(op.op(*arguments, **keywords, out=output.new_empty(0)))
        keeps_type = getattr(output, "dtype", None) == getattr(arguments[0], "dtype", "none")
        if op.inplace_variant and keeps_type and call.fits_in_place:
            results.append(op.inplace_variant(*arguments, **keywords))
    return Results(real_values(results), strides)


def tangents_of(op: Any, call: Call) -> list[Tensor]:
    def dual(x: Tensor) -> Tensor:
        return forward_ad.make_dual(x.detach().clone(), x.detach().clone()) if x.requires_grad else x.clone()

    torch.manual_seed(0)
    with forward_ad.dual_level():
        arguments, keywords = tree_map_only(Tensor, dual, call[:2])
        return real_values([forward_ad.unpack_dual(each) for each in dense_tensors(op.op(*arguments, **keywords))])


def raised_by(op: Any, call: Call, copies: bool = True) -> Exception | None:
    """An error's own inputs may be wrong by overlapping, which their copies would not."""
    arguments, keywords = tree_map_only(Tensor, lambda x: copied(x, "cpu"), call[:2]) if copies else call[:2]
    try:
        op.op(*arguments, **keywords)
    except Exception as error:
        return error
    return None


def accepted(op: Any, calls: Iterator[Call]) -> Iterator[Call]:
    return (call for call in calls if not isinstance(raised_by(op, call), pkc.torch.NotReproducibleError))


def bits(results: Results) -> bytes:
    """With one NaN for all."""
    values = [x.double().masked_fill(x.isnan(), 12345.678) if x.is_floating_point() else x for x in results.values]
    return b"".join(x.contiguous().numpy().tobytes() for x in values)


def difference(op: Any, call: Call, ours: list[Tensor], theirs: list[Tensor]) -> str | None:
    if any(word in op.name for word in NOT_COMPARED) or call.keywords.get("dropout_p"):
        return None
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if b.dtype == torch.bfloat16 and any(word in op.name for word in ROUGH_IN_16_BITS):
            continue
        share = 0.06 if b.dtype == torch.bfloat16 else 2e-4
        largest = b.nan_to_num(0, 0, 0).abs().max().item() if b.numel() and b.is_floating_point() else 0
        try:
            torch.testing.assert_close(a, b, rtol=share, atol=share * (largest + 0.1), equal_nan=True)
        except AssertionError as error:
            return f"result {index}: {' '.join(str(error).split())[:200]}"
    return None


class Expected(NamedTuple):
    """Of one sample, from stock PyTorch."""

    calls: tuple[Call, Call]  # as it is, and in another layout
    results: list[Results]
    tangents: list[Tensor] | None
    odd: Call
    odd_error: Exception | None


def expected_of(op: Any, dtype: torch.dtype, samples: list[Call], seed: int) -> Iterator[Expected]:
    draws = random.Random(f"{op.full_name} {dtype} {seed}")
    for sample in samples:
        calls, odd, tangents = (sample, in_another_layout(sample, draws)), made_odd(sample, draws), None
        odd = sample if any(word in op.name for word in UNCHECKED) else odd
        if op.supports_forward_ad and dtype == torch.float32 and not any(word in op.name for word in SCALE_FREE):
            with contextlib.suppress(Exception):  # PyTorch itself lacks some forms
                tangents = tangents_of(op, sample)
        with contextlib.suppress(Exception):
            yield Expected(calls, [results_of(op, each, dtype) for each in calls], tangents, odd, raised_by(op, odd))


def faults_beside_stock(op: Any, dtype: torch.dtype, expected: Expected, ours: Results) -> Iterator[str]:
    sample, reordered = expected.calls
    again = results_of(op, reordered, dtype)
    if why := difference(op, sample, ours.values, expected.results[0].values):
        yield f"{why} on {sample}"
    if bits(again) != bits(ours):
        yield f"other bits on {reordered}"
    for call, found, theirs in zip(expected.calls, (ours, again), expected.results, strict=True):
        if found.strides != theirs.strides and "lstsq" not in op.name:  # PyTorch's solution has gaps
            yield f"strides {found.strides}, not {theirs.strides}, on {call}"
    if expected.tangents is not None and (why := difference(op, sample, tangents_of(op, sample), expected.tangents)):
        yield f"in forward mode, {why} on {sample}"
    error = raised_by(op, expected.odd)
    is_refused = isinstance(error, pkc.torch.NotReproducibleError) or any(text in str(error) for text in STRICTER)
    if (error is None) != (expected.odd_error is None) and not is_refused:
        yield f"{error!r:.150}, where PyTorch gives {expected.odd_error!r:.150}, on {expected.odd}"


def outcome(op: Any, dtype: torch.dtype, cases: list[Expected], device: str, compares: bool) -> str:
    digest, ran = hashlib.sha256(), False
    for expected in cases:
        try:
            ours = results_of(op, expected.calls[0], dtype, device)
            digest.update(bits(ours))
            ran = True
            if compares and (why := next(faults_beside_stock(op, dtype, expected, ours), None)):
                return f"WRONG: {why}"
        except pkc.torch.NotReproducibleError:
            continue
        except Exception as error:
            return f"WRONG: raised {error!r:.200} on {expected.calls[0]}"
    return digest.hexdigest()[:16] if ran else "refused"


def missed_errors(ops: list[Any]) -> dict[str, str]:
    errors = [(op, call, raised_by(op, call, copies=False)) for op in ops for call in errors_of(op)]
    with pkc.torch.reproducible():
        missed = [(op, call, error) for op, call, error in errors if error and not raised_by(op, call, copies=False)]
    return {f"{op.full_name}'s errors": f"WRONG: no {error!r:.150} on {call}" for op, call, error in missed}


def outcomes(options: argparse.Namespace, backend: str, device: str, compares: bool, part: int) -> dict[str, str]:
    """For each operator and type: "refused", a hash, or what is wrong."""
    from torch.testing._internal.common_methods_invocations import op_db

    ops = [op for op in op_db if op.name in options.names or not options.names]
    ops = [op for op in ops if not any(word in op.name for word in UNWRITTEN)][part :: options.jobs]
    draws = random.Random(options.seed)
    pairs = [(op, dtype) for op in ops for dtype in TYPES if dtype in op.dtypes and draws.random() < options.share]
    with pkc.torch.reproducible(backend):  # so that the samples are the same everywhere
        drawn = [(op, dtype, list(accepted(op, samples_of(op, dtype)))) for op, dtype in pairs]
    cases = [(op, dtype, list(expected_of(op, dtype, samples, options.seed))) for op, dtype, samples in drawn]
    with pkc.torch.reproducible(backend):
        found = {f"{op.full_name} {dtype}": outcome(op, dtype, each, device, compares) for op, dtype, each in cases}
    return found | (missed_errors(ops) if compares else {})


def in_processes(options: argparse.Namespace) -> list[dict[str, str]]:
    """The outcomes under each setting, since PyTorch reads its instruction set once."""

    def run(number: int, part: int) -> dict[str, str]:
        capability, backend, threads, device = settings[number]
        own = json.dumps([backend, device, number == 0 and not options.gpu, part])
        variables = {"ATEN_CPU_CAPABILITY": capability, "OMP_NUM_THREADS": threads, "PKC_CHECK_OPERATORS": own}
        printed = subprocess.check_output([sys.executable, *sys.argv], env=os.environ | variables, text=True)
        return dict(json.loads(printed.splitlines()[-1]))

    settings = ON_GPU if options.gpu else ON_CPU[: options.settings]
    with ThreadPoolExecutor(2 * options.jobs) as pool:
        runs = [[pool.submit(run, number, part) for part in range(options.jobs)] for number in range(len(settings))]
        return [{name: found for part in parts for name, found in part.result().items()} for parts in runs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of PyTorch's tests, such as nn.functional.gelu")
    parser.add_argument("--share", type=float, default=1, help="of the operators' types to try; all errors are tried")
    parser.add_argument("--seed", type=int, default=0, help="for that share, the layouts and the odd calls")
    parser.add_argument("--settings", type=int, default=len(ON_CPU), help="how many of the three to compare")
    parser.add_argument("--gpu", action="store_true", help="compares a GPU's hashes with a CPU's, and nothing else")
    parser.add_argument("--jobs", type=int, default=1, help="processes for each setting")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if own := os.environ.get("PKC_CHECK_OPERATORS"):
        print(json.dumps(outcomes(options, *json.loads(own))))
        return 0
    runs = in_processes(options)
    faults = 0
    for name in runs[0]:
        found = [run[name] for run in runs if name in run]
        wrong = [each for each in found if each.startswith("WRONG")]
        if wrong or len(set(found)) > 1:
            faults += 1
            print(name, wrong[0] if wrong else f"has more than one hash: {', '.join(found)}")
    refused = sum(each == "refused" for each in runs[0].values())
    print(f"{len(runs[0])} operators and types: {refused} refused, {faults} wrong")
    in_float32 = [each for name, each in runs[0].items() if name.endswith("float32")]
    running = sum(each.isalnum() and each != "refused" for each in in_float32)
    print(f"In float32, {running} of {len(in_float32)} run with their gradients")
    is_whole = options.share >= 1 and not options.names
    return bool(faults) or (is_whole and running < LEAST_SHARE * len(in_float32))


if __name__ == "__main__":
    sys.exit(main())
