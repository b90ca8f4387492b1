"""PyTorch, eager and compiled, and Liger's kernels for it."""

import importlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pkc.torch
from pkc.bench.workloads import MODEL_STEP, Cell, Contender, Shape


class TensorMaker:
    """Makes a cell's random inputs on its device, where NumPy would take seconds for each."""

    def __init__(self, cell: Cell) -> None:
        self.type = getattr(torch, cell.type)
        self.device = "cuda" if cell.backend == "cuda" else "cpu"
        self.random = torch.Generator(self.device).manual_seed(0)

    def normal(self, shape: Shape) -> torch.Tensor:
        return torch.randn(shape, generator=self.random, device=self.device)

    def uniform(self, shape: Shape) -> torch.Tensor:
        return torch.rand(shape, generator=self.random, device=self.device)

    def integers(self, end: int, shape: Shape) -> torch.Tensor:
        return torch.randint(end, shape, generator=self.random, device=self.device)

    def typed(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=self.type, device=self.device)

    def buffer(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()


def bytes_of(tensor: torch.Tensor) -> Any:
    """A CPU tensor's memory, as a NumPy array."""
    return tensor.view(torch.uint8).numpy()


def _tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array.detach()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _modeling(architecture: str) -> Any:
    return importlib.import_module(f"transformers.models.{architecture}.modeling_{architecture}")


def names_for(cell: Cell, arrays: dict[str, Any]) -> dict[str, Any]:
    """The tensors share the arrays' memory."""
    torch.set_num_threads(cell.threads)
    names = {name: _tensor(array) for name, array in arrays.items()}
    names["zero"] = names["x"].new_zeros(())
    names["step"] = torch.tensor(100.0, device=names["x"].device)
    if cell.op == "causal_lm_loss":
        from transformers.loss.loss_utils import ForCausalLMLoss

        return names | cell.constants() | {"torch": torch, "F": F, "ForCausalLMLoss": ForCausalLMLoss}
    return names | cell.constants() | {"torch": torch, "F": F, "modeling": _modeling}


def with_gradients(cell: Cell, forward: str, names: dict[str, Any]) -> str:
    """The expression, extended by its backward pass if the cell has one."""
    if not cell.differentiates and cell.op != "cross_entropy_with_grad":
        return forward
    leaves = cell.workload.gradients.split()
    for name in leaves:
        names[name].requires_grad_()
    return f"((y := {forward}), torch.autograd.grad(y, [{', '.join(leaves)}]{', dy' * cell.differentiates}))"


def through_pkc(cell: Cell, arrays: dict[str, Any]) -> Contender:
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
    return peak_on_host(lambda: eval(contender.expression, dict(contender.names)))


def peak_on_host(work: Callable[[], Any]) -> int:
    profile: Any = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True)
    with profile:
        work()
    changes = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"
    )
    return int(max(itertools.accumulate(size for _, size in changes), default=0))


def eager(cell: Cell, arrays: dict[str, Any]) -> Contender:
    names = names_for(cell, arrays)
    if cell.op == MODEL_STEP:
        return _model_step(cell, names, patched=False)
    forward = cell.formula("torch_out" if cell.reuses_output and "torch_out" in cell.workload.peers else "torch")
    return Contender(with_gradients(cell, forward, names), names)


def compiled(cell: Cell, arrays: dict[str, Any]) -> Contender:
    names, forward = names_for(cell, arrays), cell.workload.peers.get("torch_compiled") or cell.formula("torch")
    parameters = cell.workload.inputs.split()
    # A GPU's allocator reuses memory by itself, and the copy could only cost there.
    if (
        cell.mode == "out"
        and cell.backend != "cuda"
        and cell.workload.takes_out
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
    names["x"] = names["x"].clone()  # its losses write the gradient over the logits
    return Contender(with_gradients(cell, cell.formula("liger"), names), names)
