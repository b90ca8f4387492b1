"""How `pkc bench` times an op, as source text: it runs with no wrapper, and the report records it as it ran."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """The names in these texts are those of bench/workloads.py, and of each peer's module there."""

    inputs: str  # the first is the data
    moved: float  # the least memory traffic, in sizes of the data
    forward: str  # each {} takes an output, or nothing, and the backend
    backward: str | None = None
    autograd: str | None = None
    gradients: str = "x"
    reduces: bool = False  # its result is not of the data's shape
    random: bool = False
    axis: int = -1  # of the classes. Only a workload that names another takes more than two axes.
    # The forward pass by "torch", "torch_out" (into `out`), "liger", "jax", "onnx", "scipy" or "numpy".
    peers: Mapping[str, str] = field(default_factory=dict)


def unary(op: str, arguments: str = "", axis: int = -1, **peers: str) -> Workload:
    forward = f"pkc.{op}(x{arguments}{{}})"
    backward = f"pkc.{op}_backward(dy, x{arguments}{{}})"
    return Workload("x", 2, forward, backward, f"pt.{op}(x{arguments})", axis=axis, peers=peers)
