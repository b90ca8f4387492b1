"""NumPy and SciPy."""

from typing import Any

import numpy as np

from pkc.bench.workloads import Cell, Contender, NotOffered

# `out` is None where every side allocates.
_SIGMOID = "np.divide(1, np.add(np.exp(y := np.negative(x, out), y), 1, y), y)"
_SHIFTED = "(y := np.subtract(x, x.max(-1, keepdims=True), out))"
NUMPY = {
    "sigmoid": _SIGMOID,
    "silu": _SIGMOID.replace("divide(1", "divide(x"),
    "bias_add": "np.add(x, bias, out)",
    "dropout_train": "np.multiply(y := np.multiply(x, mask, out), SCALE, y)",
    "dropout_train_bool": "np.multiply(y := np.multiply(x, keep, out), SCALE, y)",
    "dropout": "np.multiply(y := np.multiply(x, random.random(x.shape, np.float32) >= P, out), SCALE, y)",
    "dropout_eval": "np.positive(x, out)",
    "log_softmax": f"np.subtract({_SHIFTED}, np.log(np.exp(y).sum(-1, keepdims=True)), y)",
    "softmax": f"np.divide(np.exp({_SHIFTED}, y), y.sum(-1, keepdims=True), y)",
    "cross_entropy": f"(-{_SHIFTED}[row, labels] + np.log(np.exp(y, y).sum(-1))).mean()",
    "cross_entropy_with_grad": "loss_with_grad(x, labels, row, out)",
}
SCIPY = {
    "sigmoid": "special.expit(x, out)",
    "silu": "np.multiply(y := special.expit(x, out), x, y)",
    "log_softmax": "special.log_softmax(x, -1)",
    "log_softmax_axis0": "special.log_softmax(x, 0)",
    "softmax": "special.softmax(x, -1)",
    "logsumexp": "special.logsumexp(x, -1)",
    "cross_entropy": "-special.log_softmax(x, -1)[row, labels].mean()",
    "cross_entropy_soft": "-np.vdot(special.log_softmax(x, -1), soft) / rows",
    "token_logprobs": "special.log_softmax(x, -1)[row, labels]",
}


def loss_with_grad(x: Any, labels: Any, row: Any, out: Any) -> tuple[Any, Any]:
    y = np.subtract(x, x.max(-1, keepdims=True), out)
    picked = y[row, labels]
    sums = np.exp(y, y).sum(-1)
    y *= (1 / len(x) / sums)[:, None]
    y[row, labels] -= 1 / len(x)
    return (np.log(sums) - picked).mean(), y


def _contender(table: dict[str, str], cell: Cell, arrays: dict[str, Any], **names: Any) -> Contender:
    if cell.op not in table or cell.differentiates:
        raise NotOffered
    names |= {"out": arrays["out"] if cell.reuses_output else None, "row": np.arange(cell.shape[0])}
    return Contender(table[cell.op], arrays | cell.constants() | names)


def numpy(cell: Cell, arrays: dict[str, Any]) -> Contender:
    return _contender(
        NUMPY, cell, arrays, random=np.random.Generator(np.random.SFC64(0)), loss_with_grad=loss_with_grad
    )


def scipy(cell: Cell, arrays: dict[str, Any]) -> Contender:
    from scipy import special

    return _contender(SCIPY, cell, arrays, special=special)
