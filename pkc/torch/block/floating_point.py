"""Inside `reproducible`, PyTorch's exact operators need the processor's default modes in every thread."""

import torch

from pkc import _kernels
from pkc.torch.core.open_blocks import NotReproducibleError

_ELEMENTS_A_THREAD = 32768  # the fewest for which PyTorch wakes one
_LEAST_NORMAL = 2.0**-126


def refuse() -> None:
    raise NotReproducibleError(
        "this thread flushes subnormal numbers, or does not round to the nearest: call torch.set_flush_denormal(False) "
        "in it. Loading a library that was built with -ffast-math may have changed that."
    )


def check_this_thread() -> None:
    if not _kernels._is_default_floating_point():
        refuse()


def check_helpers() -> None:
    """A thread keeps the modes that its parent had when it was started."""
    count = _ELEMENTS_A_THREAD * torch.get_num_threads()
    halves = torch.full((count,), _LEAST_NORMAL, dtype=torch.float32, device="cpu").mul_(0.5)
    if not halves.view(torch.int32).all():
        raise NotReproducibleError(
            "PyTorch's threads flush subnormal numbers, since they started while torch.set_flush_denormal(True) was "
            "on: remove that call, or call torch.set_num_threads(1)"
        )
