"""Puts the block's kernels in PyTorch's dispatcher, and takes them out.

Each function goes on from where an interrupt stopped it. The kernels and the libraries are made once, since PyTorch
keeps a few bytes for good each time that it makes a library or hands out an original kernel.
"""

import functools
import sys
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from pkc import _kernels
from pkc.records.record import Function
from pkc.torch.block import kernels, table
from pkc.torch.block.kernels import Registration
from pkc.torch.block.original_kernel import OriginalKernel, dispatch_key, is_python_kernel
from pkc.torch.core import private_api
from pkc.torch.core.open_blocks import entries

lock = threading.RLock()
_libraries: dict[str, Any] = {}
_installed: dict[tuple[str, str], Any] = {}  # by operator and key: a handle that keeps the kernel alive
_last_removed: list[Any] = []
# By operator, and then by key: the kernels that stand one key higher, above those of another library.
_raised: dict[str, dict[Any, Registration]] = {}


def _register(name: str, key: str, kernel: Function, takes_keys: bool) -> None:
    if (name, key) in _installed:
        return
    namespace = name.partition("::")[0]
    if namespace not in _libraries:
        _libraries[namespace] = private_api.new_library("FRAGMENT", namespace, "")
    _libraries[namespace].impl(name, dispatch_key(key), kernel, takes_keys)
    _installed[name, key] = torch.library.get_kernel(name, dispatch_key(key))


def _choose_raised(name: str, keys: Any, *arguments: Any, **keywords: Any) -> Any:
    keys = keys.remove(torch.DispatchKey.BackendSelect)
    own = _raised.get(name, {}).get(keys.highestPriorityTypeId())
    if own is None:
        return OriginalKernel.redispatching(name, keys)(*arguments, **keywords)
    return own.kernel(*[keys] * own.takes_keys, *arguments, **keywords)


def _add(registrations: Iterable[Registration]) -> None:
    """PyTorch remembers one Python function for each operator and key, so another library's must not be replaced.

    Above autograd such a function stays, and what it calls is pkc's. For a device, pkc's goes to the key before it.
    """
    warnings.filterwarnings("ignore", "Warning only once for all operators")  # that a kernel is overridden
    for each in registrations:
        if not is_python_kernel(each.name, each.key):
            _register(*each)
        elif each.key in table.DEVICE_KEYS and each.name not in table.factories():
            _raised.setdefault(each.name, {})[dispatch_key(each.key)] = each
            _register(each.name, "BackendSelect", functools.partial(_choose_raised, each.name), True)
    private_api.forget_dispatch()


def has_kernel_on_cpu(name: str) -> bool:
    return (name, "CPU") in _installed


def stands_above_another(name: str) -> bool:
    """Whether another library has a Python kernel for the operator."""
    return name in _raised


def install() -> None:
    _add(list(kernels.for_every_device()))  # each is made before any is in place


def install_lifting(families: frozenset[str]) -> None:
    if families:
        _add(kernels.to_lift(families))


def _keep_for_other_threads(handles: list[Any]) -> None:
    """A thread that has looked a kernel up may still be waiting for the GIL, and PyTorch would free it meanwhile.

    So each thread has a claim on the kernels, until it has run one of the block's, or stands elsewhere in its code.
    PyTorch's own threads have no code to show, and get until the next removal.
    """
    _last_removed[:] = handles
    places = {thread: (id(frame), frame.f_lasti) for thread, frame in sys._current_frames().items()}
    del places[threading.get_ident()]
    for thread, (place, _) in _kernels._claims.copy().items():
        if places.get(thread) != place:
            _kernels._claims.pop(thread, None)
    for thread, place in places.items():
        _kernels._claims.setdefault(thread, (place, handles))


def remove() -> None:
    for library in _libraries.values():
        library.reset()
    private_api.forget_dispatch()
    if _installed:
        _keep_for_other_threads(list(_installed.values()))
    _installed.clear()
    _raised.clear()


def _install_again() -> None:
    with lock:
        if entries:
            install()


def after_new_kernel(
    impl: Function, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> Any:
    """Stands for `Library.impl`, whose kernel would otherwise hide the block's."""
    impl(library, op_name, fn, dispatch_key, **options)
    if library.ns in table.NAMESPACES and (dispatch_key or library.dispatch_key) in table.DEVICE_KEYS:
        _install_again()


def after_new_device(register: Function, *arguments: Any, **keywords: Any) -> None:
    """Stands for a function that is called once a device's kernels are registered."""
    register(*arguments, **keywords)
    _install_again()
