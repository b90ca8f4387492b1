"""What is timed, as source text: it runs with no wrapper around it, and the report records it as it ran."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = tuple[int, int]
P = 0.1
FEATURES = 256  # of the linear layer
MODEL_STEP = "distilgpt2_step"

MODES = {
    "out": "NumPy arrays; every side may reuse an output",
    "fresh": "NumPy arrays; every side allocates its result",
    "tensors": "PyTorch tensors; every side allocates its result",
    "backward": "forward and backward together; every side allocates, and peers keep what their backward pass needs",
    "autograd": "forward and backward through pkc.torch and PyTorch's autograd",
}


@dataclass(frozen=True)
class Workload:
    inputs: str  # the first is the data
    moved: float  # the least memory traffic, in sizes of the data
    forward: str  # each {} takes an output, or nothing, and the backend
    backward: str | None = None
    autograd: str | None = None
    gradients: str = "x"
    reduces: bool = False  # its result is not of the data's shape
    random: bool = False


def _unary(op: str, arguments: str = "") -> Workload:
    return Workload(
        "x", 2, f"pkc.{op}(x{arguments}{{}})", f"pkc.{op}_backward(dy, x{arguments}{{}})", f"pt.{op}(x{arguments})"
    )


def _loss(inputs: str, moved: int, options: str = "") -> Workload:
    arguments = inputs.replace(" ", ", ") + options
    forward, backward = f"pkc.cross_entropy({arguments}{{}})", f"pkc.cross_entropy_backward(1.0, {arguments}{{}})"
    return Workload(inputs, moved, forward, backward, f"pt.cross_entropy({arguments})", reduces=True)


def _masked(mask: str, moved: float) -> Workload:
    call = f"dropout_train(x, {mask}, P"
    return Workload(f"x {mask}", moved, f"pkc.{call}{{}})", f"pkc.dropout_train(dy, {mask}, P{{}})", f"pt.{call})")


WORKLOADS = {
    "sigmoid": _unary("sigmoid"),
    "silu": _unary("silu"),
    "bias_add": Workload(
        "x bias",
        2,
        "pkc.bias_add(x, bias{})",
        "pkc.bias_add_backward(dy, backend=backend)",
        "pt.bias_add(x, bias)",
        "bias",
    ),
    "dropout_train": _masked("mask", 3),
    "dropout": Workload(
        "x", 2, "pkc.dropout(x, P, 7{})", "pkc.dropout_backward(dy, P, 7{})", "pt.dropout(x, P)", random=True
    ),
    "log_softmax": _unary("log_softmax", ", -1"),
    "cross_entropy": _loss("x labels", 1),
    "cross_entropy_with_grad": Workload("x labels", 2, "pkc.cross_entropy_with_grad(x, labels{})"),
    # The rest are not in the default set.
    "dropout_eval": Workload("x", 2, "pkc.dropout_eval(x{})"),
    "dropout_train_bool": _masked("keep", 2.25),
    "log_softmax_axis0": _unary("log_softmax", ", 0"),
    "cross_entropy_soft": _loss("x soft", 2),
    "cross_entropy_sliced": Workload(
        "x labels",
        1,
        "pkc.cross_entropy(x.reshape(2, -1, width)[:, :-1], labels.reshape(2, -1)[:, 1:]{})",
        reduces=True,
    ),
    "cross_entropy_smoothed": _loss("x labels", 1, ", label_smoothing=0.1, z_loss=1e-4"),
    "softmax": _unary("softmax", ", -1"),
    "logsumexp": Workload(
        "x", 1, "pkc.logsumexp(x{})", "pkc.logsumexp_backward(dy, x{})", "pt.logsumexp(x, -1)", reduces=True
    ),
    "token_logprobs": Workload(
        "x labels",
        1,
        "pkc.token_logprobs(x, labels{})",
        "pkc.token_logprobs_backward(dy, x, labels{})",
        "pt.token_logprobs(x, labels)",
        reduces=True,
    ),
    "token_logprobs_entropy": Workload(
        "x labels", 1, "pkc.token_logprobs(x, labels, return_entropy=True{})", reduces=True
    ),
    "silu_mul": Workload(
        "x other",
        3,
        "pkc.silu_mul(x, other{})",
        "pkc.silu_mul_backward(dy, x, other{})",
        "pt.silu_mul(x, other)",
        "x other",
    ),
    "bias_silu": Workload(
        "x bias",
        2,
        "pkc.bias_silu(x, bias{})",
        "pkc.bias_silu_backward(dy, x, bias{})",
        "pt.bias_silu(x, bias)",
        "x bias",
    ),
    "bias_dropout_add": Workload(
        "x bias other",
        3,
        "pkc.bias_dropout_add(x, bias, other, P, 7{})",
        "pkc.bias_dropout_add_backward(dy, P, 7{})",
        "pt.bias_dropout_add(x, bias, other, P)",
        "x bias",
        random=True,
    ),
    "causal_lm_loss": Workload(
        "x labels", 1, "", None, "pt.causal_lm_loss(x.view(2, -1, width), labels.view(2, -1))", reduces=True
    ),
    "linear_cross_entropy": Workload(
        "x matrix labels", 1, "", None, "pt.linear_cross_entropy(x, matrix, labels)", "x matrix", reduces=True
    ),
    MODEL_STEP: Workload("x", 1, "", None, "step()", reduces=True),
}
CORE = list(WORKLOADS)[:8]


def aligned_copy(array: Any) -> Any:
    """It starts on a cache line, as PyTorch's and JAX's own arrays do. NumPy asks for huge pages under a large one."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


@dataclass(frozen=True)
class Cell:
    op: str
    shape: Shape
    type: str
    mode: str
    backend: str
    threads: int

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.op]

    @property
    def differentiates(self) -> bool:
        return self.mode in ("backward", "autograd")

    @property
    def reuses_output(self) -> bool:
        return self.mode == "out"

    @property
    def exists(self) -> bool:
        if self.op == MODEL_STEP and (self.shape[1] > 1024 or self.elements > 2**14):
            return False
        text = {"backward": self.workload.backward, "autograd": self.workload.autograd}.get(
            self.mode, self.workload.forward
        )
        return bool(text) and ("(2, -1" not in str(text) or (self.shape[0] % 2 == 0 and self.shape[0] > 2))

    def arrays(self) -> dict[str, Any]:
        """The buffers that every contender uses: random inputs, with `dy` for a backward pass, and `out`."""
        random, (rows, width), workload = np.random.default_rng(0), self.shape, self.workload
        if self.type == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy the name)

        def normal(*shape: int, scale: float = 1) -> Any:
            return (random.standard_normal(shape, np.float32) * np.float32(scale)).astype(self.type)

        makers: dict[str, Callable[[], Any]] = {
            "x": lambda: normal(rows, FEATURES if "matrix" in workload.inputs else width, scale=3),
            "matrix": lambda: normal(width, FEATURES, scale=FEATURES**-0.5),
            "other": lambda: normal(rows, width),
            "bias": lambda: normal(width),
            "keep": lambda: random.random(self.shape, np.float32) >= P,
            "mask": lambda: makers["keep"]().astype(self.type),
            "labels": lambda: random.integers(width, size=rows),
            "soft": lambda: (random.random(self.shape, np.float32) * np.float32(2 / width)).astype(self.type),
            "dy": lambda: (
                np.ones((), self.type)
                if "loss" in self.op or "entropy" in self.op
                else normal(*self.shape[: 2 - workload.reduces])
            ),
        }
        inputs = {name: makers[name]() for name in workload.inputs.split() + ["dy"] * self.differentiates}
        return {name: aligned_copy(array) for name, array in (inputs | {"out": inputs["x"]}).items()}

    def constants(self) -> dict[str, Any]:
        return {"P": P, "SCALE": 1 / (1 - P), "rows": self.shape[0], "width": self.shape[1], "np": np}

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Contender:
    """An expression and the names that it uses. `describes` stands in for one that only calls something compiled."""

    expression: str
    names: dict[str, Any]
    describes: str = ""


class NotOffered(Exception):
    """A peer has no way to run a cell."""
