"""AdamW."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pkc
from pkc.torch.arguments import is_dtensor, is_plain, number_as_tensor, require_floats

_UNSUPPORTED = ("amsgrad", "capturable", "differentiable")
_NOTHING = np.empty(0, np.float32)
_FLOAT16 = (
    "The moments of float16 parameters are float16, in which a small gradient's square is 0, so a step can be huge. "
    "Keep the parameters in float32 or bfloat16, or pass float32 moments to pkc.torch.adamw."
)


@torch.library.custom_op("pkc::adamw", mutates_args=("param", "m", "v"))
def _adamw(
    param: Tensor,
    grad: Tensor,
    m: Tensor,
    v: Tensor,
    step: int,
    lr: Tensor,
    betas: Sequence[float],
    eps: float,
    weight_decay: float,
) -> None:
    pkc.adamw(param, grad, m, v, step, lr=float(lr), betas=(betas[0], betas[1]), eps=eps, weight_decay=weight_decay)


def _own_shards(param: Any, grad: Any, m: Any, v: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each element steps by itself, so a rank updates its own. Only the gradient may have to be moved or summed."""
    if any(each.is_partial() for each in param.placements):
        raise ValueError(f"param must be sharded or replicated, got {param.placements}")
    for name, each in (("grad", grad), ("m", m), ("v", v)):
        if not is_dtensor(each) or (each.shape, each.device_mesh) != (param.shape, param.device_mesh):
            raise ValueError(f"{name} must be a DTensor with the shape and the mesh of param")
        if name != "grad" and each.placements != param.placements:
            raise ValueError(f"{name} must have the placements of param, {param.placements}, got {each.placements}")
    return param.to_local(), grad.redistribute(placements=param.placements).to_local(), m.to_local(), v.to_local()


def adamw(
    param: Tensor,
    grad: Tensor,
    m: Tensor,
    v: Tensor,
    step: int | Tensor,
    *,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[Tensor, Tensor, Tensor]:
    """As pkc.adamw. Autograd records nothing of it."""
    require_floats(param, "param")
    if isinstance(step, Tensor):  # as an optimizer's state holds it
        step = int(step)
    with torch.no_grad():
        if is_dtensor(param):
            adamw(*_own_shards(param, grad, m, v), step, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
            torch.autograd.graph.increment_version([param, m, v])
        elif is_plain(param):
            pkc.adamw(param, grad, m, v, step, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
        else:
            _adamw(param, grad, m, v, step, number_as_tensor(lr, torch.float64, "cpu"), betas, eps, weight_decay)
    return param, m, v


def _options_of(group: dict[str, Any]) -> dict[str, Any]:
    return {name: group[name] for name in ("lr", "betas", "eps", "weight_decay")}


def _refuse_unsupported(group: dict[str, Any]) -> None:
    for name in _UNSUPPORTED:
        if group.get(name):
            raise ValueError(f"{name} must be False: pkc.torch.AdamW does not have it")


class AdamW(torch.optim.AdamW):
    """torch.optim.AdamW with pkc's step, and the same `state_dict`. `foreach` and `fused` change nothing."""

    def __init__(self, *arguments: Any, foreach: bool | None = None, fused: bool | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _refuse_unsupported(self.defaults | param_group)
        super().add_param_group(param_group)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """It is one kernel for each parameter already, so torch.compile leaves it as it is."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        due = [(group, param) for group in self.param_groups for param in group["params"] if param.grad is not None]
        # Everything is checked before anything is written. A schedule or a loaded state may have changed a group.
        for group in self.param_groups:
            _refuse_unsupported(group)
            pkc.adamw(_NOTHING, _NOTHING, _NOTHING, _NOTHING, 1, **_options_of(group))
        for _, param in due:
            require_floats(param, "params")
            if param.grad.is_sparse:
                raise TypeError("params must have dense gradients, got a sparse one")
        with torch.no_grad():
            for group, param in due:
                self._update(group, param, -param.grad if group["maximize"] else param.grad)
        return loss

    def _update(self, group: dict[str, Any], param: Tensor, grad: Tensor) -> None:
        state = self.state[param]
        if not state:
            if param.dtype == torch.float16:
                warnings.warn(_FLOAT16, stacklevel=2)
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(param), torch.zeros_like(param)
        step = int(state["step"]) + 1
        adamw(param, grad, state["exp_avg"], state["exp_avg_sq"], step, **_options_of(group))
        state["step"].fill_(step)
