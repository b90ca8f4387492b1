"""Records PyTorch's own samples of every operator as programs, and replays each on other values.

A replay must have eager's bits, strides and errors, forward and backward, and must write to its inputs what eager does.
"""

import argparse
import functools
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from operator_calls import Call, in_another_layout, samples_of
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import pkc.torch
from pkc.torch.compile.gradients import Differentiable, SecondOrderWatch

TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int8, torch.bool)
# Their results are unwritten, they read their tensors from Python, or other values would crash them.
LEFT_OUT = ("empty", "resize", "tensor_split", "unsafe", "segment_reduce", "ctc_loss", "unpool", "jiterator", "sparse")


def copied(x: Tensor, reverses: bool) -> Tensor:
    """With the same strides. The same values in another order are mostly still valid ones."""
    memory = x.new_empty(0).set_(x.untyped_storage()).clone()
    copy = memory.as_strided(x.shape, x.stride(), x.storage_offset())
    if reverses and all(x.stride()):
        copy.copy_(x.detach().flatten().flip(0).view(x.shape))
    return copy.detach().requires_grad_(x.requires_grad)


def described(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        return type(x) if isinstance(x, Tensor) else repr(x)
    values = x.detach().resolve_conj().resolve_neg()
    values = torch.view_as_real(values) if x.is_complex() else values
    values = values.double().nan_to_num(12345.678, torch.inf, -torch.inf) if values.is_floating_point() else values
    return x.dtype, x.shape, x.stride() if x.numel() else (), x.requires_grad, values.numpy().tobytes()


def outcome(function: Callable[..., Any], tensors: list[Tensor], reverses: bool) -> Any:
    inputs = [copied(each, reverses) for each in tensors]
    torch.manual_seed(int(reverses))
    try:
        results = list(function(*inputs))
        outputs = [each for each in results if isinstance(each, Tensor) and each.requires_grad]
        if outputs and torch.is_grad_enabled():
            upstream = [(torch.arange(each.numel()) % (7 - reverses) - 3).view(each.shape).to(each) for each in outputs]
            wanted = [each for each in inputs if each.requires_grad]
            results += torch.autograd.grad(outputs, wanted, upstream, allow_unused=True)
    except pkc.torch.NotReproducibleError as error:
        return f"refused: {error.operator}"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return [described(each) for each in results + inputs], torch.get_rng_state().numpy().tobytes()


def forms_of(op: Any, call: Call) -> Iterator[tuple[str, Callable[..., Any], Any]]:
    """Each with the mode that it runs in."""
    yield "plain", op.op, torch.no_grad
    yield "inference", op.op, torch.inference_mode
    if any(getattr(each, "requires_grad", False) for each in tree_leaves(call[:2])):
        yield "gradients", op.op, torch.enable_grad
    if op.inplace_variant and call.fits_in_place:
        yield "in place", op.inplace_variant, torch.no_grad


def check(variant: Callable[..., Any], call: Call) -> str:
    """What came of it: "wrong", "error", "eager", "split" or "native"."""
    leaves, structure = tree_flatten(call[:2])
    places = [place for place, each in enumerate(leaves) if isinstance(each, Tensor)]
    tensors = [leaves[place] for place in places]
    if any(each.layout != torch.strided or each.is_complex() for each in tensors):
        return "eager"

    def function(*inputs: Tensor) -> list[Any]:
        given = dict(zip(places, inputs, strict=True))
        arguments, keywords = tree_unflatten([given.get(place, each) for place, each in enumerate(leaves)], structure)
        return tree_leaves(variant(*arguments, **keywords))

    recorded = Differentiable(function, "the sample", SecondOrderWatch(calls=0))
    for reverses in (False, True):
        expected = outcome(function, tensors, reverses)
        report = pkc.torch.explain(outcome, recorded, tensors, reverses)
        if report.result != expected:
            pairs = zip(tree_leaves(report.result), tree_leaves(expected), strict=False)
            return f"wrong: {next((f'{a!r:.200} for {b!r:.200}' for a, b in pairs if a != b), None)}"
        if isinstance(expected, str) and not reverses:
            return "error"
    if any(what.endswith("the sample") for what, _, _ in report.splits):
        return "eager"
    return "split" if report.splits else "native"


def main() -> int:
    from torch.testing._internal import common_methods_invocations as samples

    # It would set the seed from inside the recorded function.
    vars(samples)["wrapper_set_seed"] = lambda function, *arguments, **keywords: function(*arguments, **keywords)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of PyTorch's tests, such as nn.functional.gelu")
    parser.add_argument("--share", type=float, default=0.1, help="of the samples to try (default: 0.1)")
    parser.add_argument("--seed", type=int, default=0, help="for that share and the layouts")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    draws = random.Random(options.seed)
    ops = [op for op in samples.op_db if op.name in options.names or not options.names]
    counts: Counter[str] = Counter()
    with pkc.torch.reproducible():
        for op in [op for op in ops if not any(word in op.name for word in LEFT_OUT)]:
            calls = [call for dtype in TYPES if dtype in op.dtypes for call in samples_of(op, dtype)]
            for call in [each for each in calls if draws.random() < options.share]:
                call = in_another_layout(call, draws) if draws.random() < 0.3 else call
                for name, variant, mode in forms_of(op, call):
                    found = mode()(functools.partial(check, variant, call))()
                    counts[found.partition(":")[0]] += 1
                    if found.startswith("wrong"):
                        print(f"{op.full_name}, {name}, {found}, with {call}", flush=True)
    print(", ".join(f"{counts[each]} {each}" for each in ("native", "split", "eager", "error", "wrong")))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
