"""PyTorch, eager and compiled, and Liger's kernels for it."""

import itertools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pkc.torch
from pkc.bench.workloads import MODEL_STEP, Cell, Contender, NotOffered

_LOG_P = "(log_p := x.log_softmax(-1))"
_NEXT_LABELS = "labels.view(2, -1)[:, 1:].flatten()"
_Z_LOSS = "1e-4 * x.logsumexp(-1).square().mean()"
FORMULAS = {
    "sigmoid": "torch.sigmoid(x)",
    "silu": "F.silu(x)",
    "bias_add": "x + bias",
    "dropout_train": "x * mask * SCALE",
    "dropout_train_bool": "x * keep * SCALE",
    "dropout": "F.dropout(x, P)",
    "dropout_eval": "x.clone()",
    "log_softmax": "torch.log_softmax(x, -1)",
    "log_softmax_axis0": "torch.log_softmax(x, 0)",
    "cross_entropy": "F.cross_entropy(x, labels)",
    "cross_entropy_soft": "F.cross_entropy(x, soft)",
    "cross_entropy_sliced": f"F.cross_entropy(x.view(2, -1, width)[:, :-1].flatten(0, 1), {_NEXT_LABELS})",
    "cross_entropy_smoothed": f"F.cross_entropy(x, labels, label_smoothing=0.1) + {_Z_LOSS}",
    "softmax": "torch.softmax(x, -1)",
    "logsumexp": "torch.logsumexp(x, -1)",
    "token_logprobs": "x.log_softmax(-1).gather(-1, labels[:, None])[:, 0]",
    "token_logprobs_entropy": f"({_LOG_P}.gather(-1, labels[:, None])[:, 0], -(log_p.exp() * log_p).sum(-1))",
    "silu_mul": "F.silu(x) * other",
    "bias_silu": "F.silu(x + bias)",
    "bias_dropout_add": "other + F.dropout(x + bias, P)",
    "linear_cross_entropy": "F.cross_entropy(F.linear(x, matrix), labels)",
    "causal_lm_loss": "ForCausalLMLoss(x.view(2, -1, width), labels.view(2, -1), width)",
}
INTO_OUT = {
    "sigmoid": "torch.sigmoid(x, out=out)",
    "silu": "torch._C._nn.silu(x, out=out)",
    "bias_add": "torch.add(x, bias, out=out)",
    "dropout_train": "torch.addcmul(zero, x, mask, value=SCALE, out=out)",
    "dropout_train_bool": "torch.mul(x, keep, out=out).mul_(SCALE)",
    "dropout_eval": "out.copy_(x)",
    "log_softmax": "torch.log_softmax(x, -1, out=out)",
    "log_softmax_axis0": "torch.log_softmax(x, 0, out=out)",
    "softmax": "torch.softmax(x, -1, out=out)",
    "silu_mul": "torch._C._nn.silu(x, out=out).mul_(other)",
    "bias_silu": "F.silu(torch.add(x, bias, out=out), inplace=True)",
    "bias_dropout_add": "F.dropout(torch.add(x, bias, out=out), P, inplace=True).add_(other)",
}
# Liger overwrites the logits with their gradient. Its time does not depend on their values.
LIGER = {
    "cross_entropy": "liger.liger_cross_entropy(x, labels)",
    "cross_entropy_smoothed": "liger.liger_cross_entropy(x, labels, label_smoothing=0.1, lse_square_scale=1e-4)",
    "causal_lm_loss": "liger.liger_cross_entropy(x, F.pad(labels.view(2, -1), (0, 1), value=-100)[:, 1:].flatten())",
    "linear_cross_entropy": "liger.liger_fused_linear_cross_entropy(x, matrix, labels)",
    "softmax": "liger.liger_softmax(x)",
    "silu_mul": "liger.liger_swiglu(x, other)",
}


def _tensor(array: Any) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def names_for(cell: Cell, arrays: dict[str, Any]) -> dict[str, Any]:
    """On a CPU the tensors share the arrays' memory."""
    torch.set_num_threads(cell.threads)
    names = {name: _tensor(array).to("cuda" if cell.backend == "cuda" else "cpu") for name, array in arrays.items()}
    names["zero"] = names["x"].new_zeros(())
    if cell.op == "causal_lm_loss":
        from transformers.loss.loss_utils import ForCausalLMLoss

        return names | cell.constants() | {"torch": torch, "F": F, "ForCausalLMLoss": ForCausalLMLoss}
    return names | cell.constants() | {"torch": torch, "F": F}


def with_gradients(cell: Cell, forward: str, names: dict[str, Any]) -> str:
    """The expression, extended by its backward pass if the cell has one."""
    if not cell.differentiates and cell.op != "cross_entropy_with_grad":
        return forward
    leaves = cell.workload.gradients.split()
    for name in leaves:
        names[name].requires_grad_()
    return f"((y := {forward}), torch.autograd.grad(y, [{', '.join(leaves)}]{', dy' * cell.differentiates}))"


def _formula(table: dict[str, str], cell: Cell) -> str:
    if (op := cell.op.removesuffix("_with_grad")) not in table:
        raise NotOffered
    return table[op]


def through_autograd(cell: Cell, arrays: dict[str, Any]) -> Contender:
    """pkc's own side."""
    names = names_for(cell, arrays) | {"pt": pkc.torch}
    if cell.op == MODEL_STEP:
        return _model_step(cell, names, patched=True)
    return Contender(with_gradients(cell, str(cell.workload.autograd), names), names)


def _model_step(cell: Cell, names: dict[str, Any], patched: bool) -> Contender:
    from pkc.bench import model_step  # which needs transformers

    return model_step.contender(cell, names, patched)


def peak_bytes(contender: Contender) -> int:
    """The most memory that one call holds in tensors, beyond its inputs."""
    if contender.names["x"].is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        eval(contender.expression, dict(contender.names))
        return torch.cuda.max_memory_allocated() - before
    profile: Any = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True)
    with profile:
        eval(contender.expression, dict(contender.names))
    changes = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"
    )
    return int(max(itertools.accumulate(size for _, size in changes), default=0))


def eager(cell: Cell, arrays: dict[str, Any]) -> Contender:
    names = names_for(cell, arrays)
    if cell.op == MODEL_STEP:
        return _model_step(cell, names, patched=False)
    forward = INTO_OUT[cell.op] if cell.mode == "out" and cell.op in INTO_OUT else _formula(FORMULAS, cell)
    return Contender(with_gradients(cell, forward, names), names)


def compiled(cell: Cell, arrays: dict[str, Any]) -> Contender:
    names, forward = names_for(cell, arrays), _formula(FORMULAS, cell)
    parameters = cell.workload.inputs.split()
    # A GPU's allocator reuses memory by itself, and the copy could only cost there.
    if (
        cell.mode == "out"
        and cell.backend != "cuda"
        and not cell.workload.reduces
        and cell.op != "cross_entropy_with_grad"
    ):
        forward, parameters = f"out.copy_({forward})", [*parameters, "out"]
    torch.compiler.reset()
    names["compiled"] = torch.compile(eval(f"lambda {', '.join(parameters)}: {forward}", names), dynamic=False)
    return Contender(with_gradients(cell, f"compiled({', '.join(parameters)})", names), names, forward)


def liger(cell: Cell, arrays: dict[str, Any]) -> Contender:
    from liger_kernel.transformers import functional

    names = names_for(cell, arrays) | {"liger": functional}
    return Contender(with_gradients(cell, _formula(LIGER, cell), names), names)
