"""What `reproducible` changes besides the kernels. Each setting holds to the block's end, whatever the program sets."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.utils.deterministic

from pkc import _kernels
from pkc.records.record import Function
from pkc.torch.block import children, registration
from pkc.torch.block.changes import Change, attribute, wrapped
from pkc.torch.core import late_backward, private_api
from pkc.torch.core.open_blocks import NotReproducibleError
from pkc.torch.core.private_api import place


def _held_off(get: Function, owner: Any, setter: str) -> Iterator[Change]:
    yield Change(getattr(owner, setter), False, get())
    yield wrapped(owner, setter, lambda put, *wish, **named_wish: put(False))


def _refuse_package(run: Function, *arguments: Any, **keywords: Any) -> None:
    raise NotReproducibleError("an AOTInductor package runs kernels of its own: call the model that it was made from")


def _without_fused_code() -> Iterator[Change]:
    """Packages and fused kernels run code of their own, which the dispatcher never sees."""
    for name, runner in vars(private_api.compiled_models).items():
        for method in ("run", "boxed_run"):
            if name.startswith("AOTIModel") and hasattr(runner, method):
                yield wrapped(runner, method, _refuse_package)

    yield from _held_off(torch.backends.mha.get_fastpath_enabled, torch.backends.mha, "set_fastpath_enabled")
    yield Change(
        private_api.set_cudnn_enabled, False, torch.backends.cudnn.enabled
    )  # if it is turned on, it is refused
    yield from _held_off(private_api.is_fusing_elements, *place("set_fusing_elements"))
    yield from _held_off(torch.jit.onednn_fusion_enabled, *place("set_fusing_onednn"))
    unfused: weakref.WeakSet[Any] = weakref.WeakSet()

    def call_unfused(call: Function, script: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """TorchScript keeps what it fused before the block."""
        if script not in unfused:
            unfused.add(script)
            with contextlib.suppress(RuntimeError):  # a method of a C++ class has no graph
                private_api.forget_fusions(script)
        return call(script, *arguments, **keywords)

    yield wrapped(torch.ScriptFunction, "__call__", call_unfused)
    yield wrapped(torch.ScriptMethod, "__call__", call_unfused)


def _interpolate(unused: Function, x: torch.Tensor, *options: Any) -> Any:
    return (torch.ops.aten.upsample_bilinear2d if x.ndim == 4 else torch.ops.aten.upsample_trilinear3d).vec(x, *options)


def _with_one_formula() -> Iterator[Change]:
    """Where PyTorch's Python picks a formula by the sizes, the device or an option, it gets a CPU's default."""
    # It would order an einsum's products by their sizes.
    yield wrapped(torch.backends.opt_einsum, "is_available", lambda original: False)
    yield wrapped(*place("deterministic_interpolation"), _interpolate)
    yield wrapped(*place("devices_with_foreach"), lambda original: [])
    for module, name, plain_step in private_api.steps_of_optimizers():
        yield attribute(module, name, plain_step)


def _with_ordered_writes() -> Iterator[Change]:
    """Where an index names a place twice, the last write wins. PyTorch would also fill each new tensor, slowly."""
    put = getattr(*place("set_deterministic"))
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    options: Any = torch.utils.deterministic
    yield attribute(options, "fill_uninitialized_memory", was_on and options.fill_uninitialized_memory)
    yield Change(lambda modes: put(modes[0], warn_only=modes[1]), (True, warned or not was_on), (was_on, warned))

    def keep_on(put: Function, mode: bool, *, warn_only: bool = False) -> None:
        put(True, warn_only=warn_only or not mode)

    yield wrapped(*place("set_deterministic"), keep_on)


@functools.cache
def _pytorchs_threads() -> Change:
    library = ctypes.CDLL(private_api.library_path)
    functions = library.torch_parallel_for, library.torch_get_num_threads
    addresses = [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions]
    return Change(lambda pair: _kernels._borrow_threads(*pair), addresses, (0, 0))


def of_pytorch() -> Iterator[Change]:
    yield from _without_fused_code()
    yield from _with_one_formula()
    yield from _with_ordered_writes()
    yield _pytorchs_threads()
    # False is how it says that it cannot flush.
    yield wrapped(torch, "set_flush_denormal", lambda put, mode: not mode and put(False))
    yield attribute(
        torch.autograd.Function, "apply", late_backward.watched_apply(vars(torch.autograd.Function)["apply"])
    )
    yield wrapped(*place("vjp"), late_backward.watched_vjp)
    for module in children.spawning_modules():
        yield wrapped(module, "get_preparation_data", children.with_block)
    yield wrapped(torch.library.Library, "impl", registration.after_new_kernel)
    yield wrapped(*place("register_device"), registration.after_new_device)
    yield wrapped(*place("register_lazy_device"), registration.after_new_device)
