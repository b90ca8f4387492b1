"""The contract of an embedding's gradient."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting
from pkc.contracts.workload import Workload


def cases(draws: Draws) -> Iterator[Case]:
    for shape, rows in [((3,), 2), ((2, 9, 5), 7), ((700, 19), 3), ((70, 131), 600), ((5, 4111), 3), ((0, 3), 2)]:
        arguments = {"dy": draws.bell(shape), "index": draws.integers(shape[:-1], rows), "rows": rows}
        yield Case(arguments)
        yield Case(arguments | {"padding_index": 1})
    yield Case({"dy": draws.any_size((99, 9), -1100, 1100), "index": draws.integers((99,), 9), "rows": 9})
    dy = np.stack([draws.special()] * 3)
    yield Case({"dy": dy, "index": np.array([0, 2, 0]), "rows": 3, "padding_index": -1})


def embedding_backward(
    setting: Setting, dy: Array, index: Array, rows: int, padding_index: int | None = None
) -> list[Expected]:
    table = np.zeros((rows, dy.shape[-1]), setting.format.computing.name)
    for row, gradient in zip(index.ravel(), dy.reshape(-1, dy.shape[-1]).astype(table.dtype), strict=True):
        table[row] += gradient
    if padding_index is not None:
        table[padding_index] = 0
    return [Expected(setting.format.round(table))]


def _counts_past_256(run: Runner, _: Draws) -> Any:
    return run("embedding_backward", np.ones((600, 3)), np.ones(600, int), 2) == [[0], [600]]


def _ignores_other_rows(run: Runner, draws: Draws) -> bool:
    dy, index = draws.bell((300, 33)), draws.integers((300,), 4)
    alone = run("embedding_backward", dy[index == 2], index[index == 2], 4)
    return same_bits(run("embedding_backward", dy, index, 4)[2], alone[2])


CONTRACTS = [
    Contract(
        "embedding_backward",
        "the IEEE sum in order of position",
        cases,
        embedding_backward,
        {"600 ones add up to 600 in every type": _counts_past_256, "other indices change no bit": _ignores_other_rows},
    )
]

WORKLOADS = {
    "embedding_backward": Workload(
        "x tokens",
        2,
        "pkc.embedding_backward(x, tokens, rows{})",
        takes_out=False,
        peers={
            "torch": "torch.ops.aten.embedding_dense_backward(x, tokens, rows, -1, False)",
            "jax": "jax.ops.segment_sum(x, tokens, rows)",
        },
    )
}
