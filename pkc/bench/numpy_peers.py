"""NumPy and SciPy."""

from typing import Any

import numpy as np

from pkc.bench.workloads import Cell, Contender, NotOffered


def loss_with_grad(x: Any, labels: Any, row: Any, out: Any) -> tuple[Any, Any]:
    y = np.subtract(x, x.max(-1, keepdims=True), out)
    picked = y[row, labels]
    sums = np.exp(y, y).sum(-1)
    y *= (1 / len(x) / sums)[:, None]
    y[row, labels] -= 1 / len(x)
    return (np.log(sums) - picked).mean(), y


def _contender(formula: str, cell: Cell, arrays: dict[str, Any], **names: Any) -> Contender:
    if cell.differentiates:
        raise NotOffered
    # A ufunc allocates its result if `out` is None.
    names |= {"out": arrays["out"] if cell.reuses_output else None, "row": np.arange(cell.shape[0])}
    return Contender(formula, arrays | cell.constants() | names)


def numpy(cell: Cell, arrays: dict[str, Any]) -> Contender:
    random = np.random.Generator(np.random.SFC64(0))
    return _contender(cell.formula("numpy"), cell, arrays, random=random, loss_with_grad=loss_with_grad)


def scipy(cell: Cell, arrays: dict[str, Any]) -> Contender:
    from scipy import special

    return _contender(cell.formula("scipy"), cell, arrays, special=special)
