"""Refuses the backward pass of a graph that was recorded inside `reproducible`, once no block is open.

It could be given a block of its own. But the optimizer's step would then still be outside, with nothing to say so.
"""

import collections
from typing import Any

from pkc.torch.open_blocks import NotReproducibleError, entries

_unwatched: collections.deque[Any] = collections.deque(maxlen=1)


def _require_block(gradients: Any) -> None:
    if not entries:
        raise NotReproducibleError(
            "this graph was recorded inside pkc.torch.reproducible(), but its backward pass is outside, where its bits "
            "would be PyTorch's: move backward() and the optimizer's step into the block"
        )


def watch_node(node: Any) -> None:
    if node is not None:
        node.register_prehook(_require_block)


def watch(result: Any) -> None:
    """For a result that autograd has recorded, or several of one operator."""
    first = result[0] if isinstance(result, tuple) else result
    watch_node(getattr(first, "grad_fn", None))


def watch_soon(result: Any) -> None:
    """A kernel's result gets its node after the kernel returns. So it is watched at the next call of this."""
    earlier = _unwatched.copy()
    _unwatched.append(result)
    for each in earlier:
        watch(each)
