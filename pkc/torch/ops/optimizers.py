"""AdamW."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import pkc
from pkc.torch.core.checks import require_floats
from pkc.torch.core.conversions import number_as_tensor
from pkc.torch.core.modes import is_plain
from pkc.torch.core.sharding import is_dtensor

_UNSUPPORTED = ("amsgrad", "capturable", "differentiable")
_NOTHING = np.empty(0, np.float32)
_MOMENTS = ("exp_avg", "exp_avg_sq")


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


def _moment_type(param: Tensor) -> torch.dtype:
    """In 16 bits, a mean of squares soon stops moving, and a small gradient's square may be 0."""
    return torch.promote_types(param.dtype, torch.float32)


def _params_of(groups: Sequence[dict[str, Any]]) -> list[Any]:
    return [param for group in groups for param in group["params"]]


class AdamW(torch.optim.AdamW):
    """torch.optim.AdamW with pkc's step, and a `state_dict` that loads into that and back.

    `foreach` and `fused` change nothing. It refuses `amsgrad`, `capturable` and `differentiable`, and `torch.compile`
    leaves its `step` eager.

    The moments of 16-bit parameters are float32, which is 8 bytes for each weight. In bfloat16, `exp_avg_sq` would
    stop at 0.25 under gradients of 1, where it should reach 0.865 after 2,000 steps. The weights keep their own type,
    so an update of less than half their ULP is still lost.

    The moments keep every bit through `state_dict`, pickle, `deepcopy` and `torch.distributed.checkpoint`, so a
    resumed run equals an unbroken one. 16-bit moments are widened exactly as they load. torch.optim.AdamW rounds
    float32 ones to the parameter's type.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        flags = {"maximize": maximize, "capturable": capturable, "differentiable": differentiable}
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **flags)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _refuse_unsupported(self.defaults | param_group)
        super().add_param_group(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for param in _params_of(self.param_groups):
            self._take_moments(param, self.state.get(param, {}))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """PyTorch rounds the moments to their parameter's type, so they are then taken again as they were saved."""
        saved: dict[str, Any] = {}

        def restore(_: object) -> None:
            for key, param in zip(_params_of(saved["param_groups"]), _params_of(self.param_groups), strict=True):
                self._take_moments(param, saved["state"].get(key, {}))

        # As the innermost hooks, these see what the caller's own have changed, and those never see a rounded moment.
        with (
            self.register_load_state_dict_pre_hook(lambda _, changed: saved.update(changed)),
            self.register_load_state_dict_post_hook(restore, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _take_moments(self, param: Tensor, source: dict[str, Any]) -> None:
        for name in _MOMENTS:
            if name in source:
                self.state[param][name] = source[name].to(device=param.device, dtype=_moment_type(param))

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
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            for name in _MOMENTS:
                state[name] = torch.zeros_like(param, dtype=_moment_type(param))
        step = int(state["step"]) + 1
        adamw(param, grad, state["exp_avg"], state["exp_avg_sq"], step, **_options_of(group))
        state["step"].fill_(step)
