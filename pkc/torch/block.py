"""`reproducible`, the block inside which a PyTorch program's bits depend on its inputs alone."""

import collections
import contextlib
import ctypes
import functools
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils._contextlib import _DecoratorContextManager

from pkc import _kernels
from pkc.torch.aten import allowed
from pkc.torch.aten.kernels import NotReproducibleError, Registration, kernels_for, kernels_to_allow
from pkc.torch.aten.stock_kernel import dispatch_key
from pkc.torch.registry import Function

_lock = threading.RLock()
_open_blocks: list[tuple["reproducible", contextlib.ExitStack]] = []  # each with what it alone has changed
_changes = contextlib.ExitStack()
# The last kernels that were taken out, since another thread may be about to run one.
_retired: collections.deque[list[Any]] = collections.deque(maxlen=3)


@contextlib.contextmanager
def _registered(kernels_of: Callable[[str], Iterable[Registration]]) -> Iterator[None]:
    devices = ["CPU", "CUDA"] if torch.backends.cuda.is_built() else ["CPU"]
    kernels = [each for device in devices for each in kernels_of(device)]
    libraries: dict[str, Any] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is overridden
            for name, key, kernel, takes_keys in kernels:
                namespace = name.partition("::")[0]
                if namespace not in libraries:
                    libraries[namespace] = torch._C._dispatch_library("FRAGMENT", namespace, "")
                libraries[namespace].impl(name, dispatch_key(key), kernel, takes_keys)
        yield
    finally:
        find = torch._C._dispatch_get_computed_kernel_for_dispatch_key
        if kernels:
            _retired.append([find(name, dispatch_key(key)) for name, key, *_ in kernels])
        for library in libraries.values():
            library.reset()


@contextlib.contextmanager
def _set_to(value: Any, get: Function, put: Function) -> Iterator[None]:
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


@contextlib.contextmanager
def _ordered_writes() -> Iterator[None]:
    """Where an index names a place twice, the last write wins. PyTorch would also fill each new tensor, slowly."""
    was_on, warned = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    fills = torch._C._get_deterministic_fill_uninitialized_memory, torch._C._set_deterministic_fill_uninitialized_memory
    with _set_to(was_on and fills[0](), *fills):
        torch._C._set_deterministic_algorithms(True, warn_only=warned or not was_on)
        try:
            yield
        finally:
            torch._C._set_deterministic_algorithms(was_on, warn_only=warned)


@contextlib.contextmanager
def _pytorchs_threads() -> Iterator[None]:
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.torch_parallel_for, library.torch_get_num_threads
    _kernels._borrow_threads(*[ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions])
    try:
        yield
    finally:
        _kernels._borrow_threads(0, 0)


def _change_pytorch() -> contextlib.ExitStack:
    with contextlib.ExitStack() as stack:
        # These four would run fused code of their own.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(
            _set_to(False, torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled)
        )
        stack.enter_context(_set_to(False, torch._C._jit_texpr_fuser_enabled, torch._C._jit_set_texpr_fuser_enabled))
        stack.enter_context(_set_to(False, torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled))
        # It would order an einsum's products by their sizes.
        stack.enter_context(torch.backends.opt_einsum.flags(enabled=False))
        stack.enter_context(_ordered_writes())
        stack.enter_context(_pytorchs_threads())
        stack.enter_context(_registered(kernels_for))
        return stack.pop_all()


def _follow_innermost_block() -> None:
    innermost = _open_blocks[-1][0] if _open_blocks else None
    _kernels._set_auto_backend(innermost.backend if innermost else "auto")
    allowed.families = innermost.allow if innermost else frozenset()
    _kernels._take_shortcuts(not allowed.families)


class reproducible(_DecoratorContextManager):
    """Inside it, every float operator on a CPU or a GPU is pkc's, or exact, or raises `NotReproducibleError`.

    So a model's bits depend on its input alone: not on the batch, the padding, the threads or the machine. It is a
    context manager and a decorator, and holds for the whole process. `backend` is what runs on tensors on the host.
    `allow` names operators to leave as they are.
    """

    def __init__(self, backend: str = "auto", allow: Iterable[Any] | str = ()) -> None:
        _kernels.sigmoid([], backend=backend)  # raises if it cannot run
        self.backend = backend
        self.allow = allowed.families_of(allow)

    def clone(self) -> "reproducible":
        return self

    def __call__(self, function: Any) -> Any:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("function must not be async, since it would run after the block: use `with` inside it")
        return super().__call__(function)

    def __enter__(self) -> None:
        global _changes
        if torch.compiler.is_compiling() or torch._C._dynamo.eval_frame.get_eval_frame_callback() not in (None, False):
            raise NotReproducibleError("reproducible cannot start inside a compiled function: put it around the call")
        if sys.float_info.min / 2 == 0:
            raise NotReproducibleError("this thread flushes subnormal numbers: call torch.set_flush_denormal(False)")
        with _lock:
            if not _open_blocks:
                _changes = _change_pytorch()
            own = contextlib.ExitStack()
            own.enter_context(_registered(functools.partial(kernels_to_allow, self.allow)))
            _open_blocks.append((self, own))
            _follow_innermost_block()

    def __exit__(self, *exception: object) -> None:
        with _lock:
            # It is the last one, unless threads have left their blocks in another order.
            index = max(index for index, (block, _) in enumerate(_open_blocks) if block is self)
            _open_blocks.pop(index)[1].close()
            _follow_innermost_block()
            if not _open_blocks:
                _changes.close()
