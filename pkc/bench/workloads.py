"""What is timed: the workloads of the contracts and of pkc.torch, and the arrays that they run on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkc import contracts
from pkc.contracts.gguf_formats import BLOCKS
from pkc.contracts.workload import Workload

Shape = tuple[int, ...]
P = 0.1
FEATURES = 256  # of the linear layer
MODEL_STEP = "distilgpt2_step"

MODES = {
    "out": "NumPy arrays; every side may reuse an output",
    "fresh": "NumPy arrays; every side allocates its result",
    "tensors": "PyTorch tensors; every side allocates its result",
    "backward": "forward and backward together; every side allocates, and peers keep what their backward pass needs",
    "autograd": "forward and backward through pkc.torch and PyTorch's autograd",
    "jax": "forward, through pkc.jax under jit; an op that also gives its gradient does so by value_and_grad",
}

CORE = [
    "sigmoid",
    "silu",
    "bias_add",
    "dropout_train",
    "dropout",
    "log_softmax",
    "cross_entropy",
    "cross_entropy_with_grad",
]
_NEXT_LABELS = "F.pad(labels.view(2, -1), (0, 1), value=-100)[:, 1:].flatten()"
_OF_PYTORCH_LAYER = {
    "causal_lm_loss": Workload(
        "x labels",
        1,
        "",
        autograd="pt.causal_lm_loss(x.view(2, -1, width), labels.view(2, -1))",
        reduces=True,
        peers={
            "torch": "ForCausalLMLoss(x.view(2, -1, width), labels.view(2, -1), width)",
            "liger": f"liger.liger_cross_entropy(x, {_NEXT_LABELS})",
        },
    ),
    "linear_cross_entropy": Workload(
        "x matrix labels",
        1,
        "",
        autograd="pt.linear_cross_entropy(x, matrix, labels)",
        gradients="x matrix",
        reduces=True,
        peers={
            "torch": "F.cross_entropy(F.linear(x, matrix), labels)",
            "liger": "liger.liger_fused_linear_cross_entropy(x, matrix, labels)",
        },
    ),
    "linear_token_logprobs": Workload(
        "x matrix labels",
        1,
        "",
        autograd="pt.linear_token_logprobs(x, matrix, labels)",
        gradients="x matrix",
        reduces=True,
        peers={"torch": "F.linear(x, matrix).log_softmax(-1).gather(-1, labels[:, None])[:, 0]"},
    ),
    "linear_token_logprobs_entropy": Workload(
        "x matrix labels",
        1,
        "",
        autograd="sum(pt.linear_token_logprobs(x, matrix, labels, return_entropy=True))",
        gradients="x matrix",
        reduces=True,
        peers={
            "torch": "(log_p := F.linear(x, matrix).log_softmax(-1)).gather(-1, labels[:, None])[:, 0]"
            " - torch.linalg.vecdot(log_p.exp(), log_p)"
        },
    ),
    MODEL_STEP: Workload("x", 1, "", autograd="step()", reduces=True),
}
WORKLOADS = {name: contracts.WORKLOADS[name] for name in CORE} | contracts.WORKLOADS | _OF_PYTORCH_LAYER


def aligned_copy(array: Any) -> Any:
    """It starts on a cache line, as PyTorch's and JAX's own arrays do. NumPy asks for huge pages under a large one."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


class ArrayMaker:
    """Makes a cell's random inputs in NumPy. torch_peers.py has the same for tensors."""

    def __init__(self, type: str) -> None:
        if type == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
        self.type = type
        self.random = np.random.default_rng(0)

    def normal(self, shape: Shape) -> Any:
        return self.random.standard_normal(shape, np.float32)

    def uniform(self, shape: Shape) -> Any:
        return self.random.random(shape, np.float32)

    def integers(self, end: int, shape: Shape) -> Any:
        return self.random.integers(end, size=shape)

    def typed(self, values: Any) -> Any:
        return np.asarray(values).astype(self.type)

    def buffer(self, array: Any) -> Any:
        return aligned_copy(array)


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

    def formula(self, peer: str) -> str:
        if peer not in self.workload.peers:
            raise NotOffered
        return self.workload.peers[peer]

    @property
    def differentiates(self) -> bool:
        return self.mode in ("backward", "autograd")

    @property
    def uses_tensors(self) -> bool:
        return self.backend == "cuda" or self.mode in ("tensors", "autograd")

    @property
    def reuses_output(self) -> bool:
        return self.mode == "out"

    @property
    def exists(self) -> bool:
        if self.workload.axes:
            if len(self.shape) != len(self.workload.axes.letters):
                return False
        elif len(self.shape) != 2 and (len(self.shape) < 2 or self.workload.axis < 0):
            return False
        if (format := self.workload.format) and (self.shape[1] % BLOCKS[format][0] or not self.reuses_output):
            return False
        if self.workload.format and self.uses_tensors:
            return False
        if self.mode == "jax" and (self.backend != "auto" or "jax" not in self.workload.peers):
            return False
        if self.op == MODEL_STEP and (self.shape[1] > 1024 or self.elements > 2**14):
            return False
        text = {"backward": self.workload.backward, "autograd": self.workload.autograd}.get(
            self.mode, self.workload.forward
        )
        return bool(text) and ("(2, -1" not in str(text) or (self.shape[0] % 2 == 0 and self.shape[0] > 2))

    @property
    def row_shape(self) -> Shape:
        axis = self.workload.axis % len(self.shape)
        return self.shape[:axis] + self.shape[axis + 1 :]

    @property
    def result_shape(self) -> Shape:
        if self.workload.axes:
            return self.workload.axes.shape_of("out", self.shape)
        if self.workload.gives_one_number or "loss" in self.op or "cross_entropy" in self.op:
            return ()
        return self.row_shape if self.workload.reduces else self.shape

    def arrays(self, maker: Any) -> dict[str, Any]:
        """The buffers that every contender uses: random inputs, with `dy` for a backward pass, and `out`."""
        workload = self.workload
        width = self.shape[workload.axis]

        def normal(*shape: int, scale: float = 1) -> Any:
            return maker.typed(maker.normal(shape) * scale)

        if axes := workload.axes:
            shapes = {name: axes.shape_of(name, self.shape) for name in axes.of}
            shapes |= {"dy": self.result_shape} if self.differentiates else {}
            drawn = {name: normal(*shape) for name, shape in shapes.items()}
            drawn |= {name: maker.typed(change(drawn[name])) for name, change in axes.values.items()}
            return {name: maker.buffer(array) for name, array in drawn.items()}

        def data() -> Any:
            shape = (self.shape[0], FEATURES) if "matrix" in workload.inputs else self.shape
            x = normal(*shape, scale=3e6 if workload.values == "millions" and self.type != "float16" else 3)
            if workload.values == "fractions":
                return maker.typed(x / (abs(x) + 1))
            return maker.typed(abs(x) + 0.01) if workload.values == "positive" else x

        makers: dict[str, Callable[[], Any]] = {
            "x": data,
            "m": lambda: normal(*self.shape),
            "v": lambda: maker.typed(maker.uniform(self.shape) + 0.5),
            "tokens": lambda: maker.integers(self.shape[0], self.row_shape),
            "matrix": lambda: normal(width, FEATURES, scale=FEATURES**-0.5),
            "other": lambda: normal(*self.shape),
            "bias": lambda: normal(width),
            "weight": lambda: normal(width),
            "keep": lambda: maker.uniform(self.shape) >= P,
            "mask": lambda: maker.typed(makers["keep"]()),
            "labels": lambda: maker.integers(width, self.row_shape),
            "soft": lambda: maker.typed(maker.uniform(self.shape) * (2 / width)),
            "dy": lambda: normal(*self.result_shape) if self.result_shape else maker.typed(1.0),
        }
        inputs = {name: makers[name]() for name in workload.inputs.split() + ["dy"] * self.differentiates}
        return {name: maker.buffer(array) for name, array in (inputs | {"out": inputs["x"]}).items()}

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
