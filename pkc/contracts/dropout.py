"""The contracts of dropout."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pkc.contracts import bias
from pkc.contracts.draws import Draws, Shape, dropout_hash
from pkc.contracts.formats import FORMATS, Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting
from pkc.contracts.workload import Workload

STREAMS: list[dict[str, Any]] = [
    {"p": 0.1, "seed": 0},
    {"p": 0.5, "seed": 2**64 - 1, "offset": 2**32 - 7},
    {"p": 0.9, "seed": 2**32 + 5, "offset": 3, "row_stride": 1001},
    {"p": 0.3, "seed": 12345, "offset": 2**64 - 100, "row_stride": 2**63 + 1},
    {"p": 1e-9, "seed": 6, "offset": 2**33},
    {"p": 1 - 2**-30, "seed": 7},
]


def mask_of(shape: Shape, p: float, seed: int, offset: int = 0, row_stride: int | None = None) -> Array:
    width = shape[-1] if shape else 1
    rows = np.arange(math.prod(shape[:-1]), dtype=np.uint64)[:, None]
    index = np.uint64(offset) + rows * np.uint64(width if row_stride is None else row_stride)
    top = dropout_hash(seed, index + np.arange(width, dtype=np.uint64)) >> np.uint64(40)
    return np.asarray(top / 2.0**24 >= float(np.float32(p))).reshape(shape)


def dropout_train(setting: Setting, x: Array, mask: Array, p: float) -> list[Expected]:
    computing = np.dtype(setting.format.computing.name).type
    kept = mask.astype(computing) * x.astype(computing) * computing(1 / (1 - p))
    return [Expected(setting.format.round(np.where(mask == 0, 0, kept)))]


def dropout(setting: Setting, x: Array, p: float, return_mask: bool = False, **stream: Any) -> list[Expected]:
    mask = mask_of(x.shape, p, **stream)
    return dropout_train(setting, x, mask, p) + [Expected(mask.astype(np.float64), type="bool")] * return_mask


def bias_dropout_add(setting: Setting, x: Array, residual: Array, **arguments: Any) -> list[Expected]:
    (biased,) = bias.bias_add(setting, x, arguments.pop("bias"))
    return bias.bias_add(setting, residual, dropout(setting, biased.value, **arguments)[0].value)


def bias_dropout_add_backward(setting: Setting, dy: Array, **stream: Any) -> list[Expected]:
    (dx,) = dropout(setting, dy, **stream)
    return [dx, bias.column_sums(setting, setting.maths.lift(dx.value))]


def seeded_cases(draws: Draws, *names: str) -> Iterator[Case]:
    for case, stream in zip(bias.cases(draws, *names), STREAMS, strict=True):
        yield Case(case.arguments | stream)


def dropout_cases(draws: Draws) -> Iterator[Case]:
    yield from seeded_cases(draws, "x")
    yield Case({"x": np.tile(draws.special(), 5), "p": 0.5, "seed": 1, "return_mask": True})
    yield Case({"x": draws.bell((4099,)), "return_mask": True} | STREAMS[-1])
    yield Case({"x": draws.bell((4099,)), "return_mask": True} | STREAMS[0])


def mask_cases(draws: Draws) -> Iterator[Case]:
    for x in (draws.bell((7, 13)), draws.bell((3, 1031)), np.tile(draws.special(), 5)):
        keep = draws.integers(x.shape, 2)
        for mask in (keep.astype(bool), keep.astype(np.int32), keep * draws.uniform(x.shape, -2, 2)):
            yield Case({"x": x, "mask": mask, "p": 0.1})


def _dropped_is_positive_zero(run: Runner, draws: Draws) -> bool:
    x = draws.special()
    return same_bits(run("dropout_train", x, np.zeros(x.shape, bool), 0.5), np.zeros(x.shape))


def _nothing_dropped(run: Runner, draws: Draws) -> bool:
    x = np.concatenate([draws.special(), draws.bell((99,))])
    return same_bits(run("dropout", x, 0.0, 3), x)


def _mean_tends_to_x(run: Runner, draws: Draws) -> Any:
    mean = np.mean([run("dropout", np.ones(500), 0.25, seed) for seed in range(64)], axis=0)
    return [abs(mean.mean() - 1) < 0.02, abs(mean - 1).max() < 0.4]


def _same_mask_in_every_type(run: Runner, draws: Draws) -> list[bool]:
    masks = [replace(run, format=format)("dropout", np.ones(999), 0.4, 5) != 0 for format in FORMATS.values()]
    return [np.array_equal(mask, masks[0]) for mask in masks]


def _recomputes(run: Runner, draws: Draws) -> list[bool]:
    x = draws.bell((9, 111))
    return [same_bits(run("dropout", x, 0.3, 9), run(op, x, 0.3, 9)) for op in ("dropout", "dropout_backward")]


def _shard_gets_its_part(run: Runner, draws: Draws) -> bool:
    x = draws.bell((9, 111))
    part = run("dropout", x[2:, 40:90], 0.3, 9, offset=2 * 111 + 40, row_stride=111)
    return same_bits(part, run("dropout", x, 0.3, 9)[2:, 40:90])


def _eval_is_dropping_nothing(run: Runner, draws: Draws) -> bool:
    x = np.concatenate([draws.special(), draws.bell((99,))])
    return same_bits(run("dropout_eval", x), run("dropout_train", x, np.ones(x.shape, bool), 0.0))


def _backward_uses_the_forward_mask(run: Runner, draws: Draws) -> bool:
    x, dy = draws.bell((9, 111)), draws.bell((9, 111))
    stream = STREAMS[3]
    _, mask = run("dropout", x, **stream, return_mask=True)
    return same_bits(run("dropout_backward", dy, **stream), run("dropout_train", dy, mask != 0, stream["p"]))


def _fusion_is_separate_ops(run: Runner, draws: Draws) -> bool:
    x, shift, residual = draws.bell((9, 111)), draws.bell((111,)), draws.bell((9, 111))
    separate = draws.format.round(residual + run("dropout", run("bias_add", x, shift), 0.3, 9))
    return same_bits(run("bias_dropout_add", x, shift, residual, 0.3, 9), separate)


def _fusion_backward_is_separate_ops(run: Runner, draws: Draws) -> list[bool]:
    dy = draws.bell((131, 45))
    dx, dbias = run("bias_dropout_add_backward", dy, 0.3, 9)
    return [same_bits(dx, run("dropout_backward", dy, 0.3, 9)), same_bits(dbias, run("bias_add_backward", dx))]


CONTRACTS = [
    Contract(
        "dropout_train", "exact", mask_cases, dropout_train, {"a dropped element is +0": _dropped_is_positive_zero}
    ),
    Contract(
        "dropout_eval",
        "exact",
        lambda draws: (Case({"x": x}) for x in (draws.special(), draws.any_size((3, 1031), -1100, 1100))),
        lambda _, x: [Expected(x)],
        {"the bits of dropping nothing": _eval_is_dropping_nothing},
    ),
    Contract(
        "dropout",
        "exact",
        dropout_cases,
        dropout,
        {
            "p = 0 changes nothing": _nothing_dropped,
            "the mean over seeds tends to x": _mean_tends_to_x,
            "finite in, finite out": lambda run, draws: np.isfinite(run("dropout", draws.bell((999,), 99), 0.9, 1)),
            "the same mask in every type": _same_mask_in_every_type,
            "a recomputed pass has the same bits": _recomputes,
            "a shard gets its part of the mask": _shard_gets_its_part,
        },
    ),
    Contract(
        "dropout_backward",
        "exact",
        lambda draws: seeded_cases(draws, "dy"),
        lambda setting, dy, **stream: dropout(setting, dy, **stream),
        {"applies the forward pass's mask": _backward_uses_the_forward_mask},
    ),
    Contract(
        "bias_dropout_add",
        "exact",
        lambda draws: seeded_cases(draws, "x", "bias", "residual"),
        bias_dropout_add,
        {"the bits of the separate ops": _fusion_is_separate_ops},
    ),
    Contract(
        "bias_dropout_add_backward",
        "exact; dbias as bias_add_backward",
        lambda draws: seeded_cases(draws, "dy"),
        bias_dropout_add_backward,
        {"the bits of the separate ops": _fusion_backward_is_separate_ops},
    ),
]


def _masked(mask: str, moved: float, **peers: str) -> Workload:
    peers["torch"] = f"x * {mask} * SCALE"
    peers["numpy"] = f"np.multiply(y := np.multiply(x, {mask}, out), SCALE, y)"
    forward = f"pkc.dropout_train(x, {mask}, P{{}})"
    backward = f"pkc.dropout_train(dy, {mask}, P{{}})"
    return Workload(f"x {mask}", moved, forward, backward, f"pt.dropout_train(x, {mask}, P)", peers=peers)


_JAX_DROPOUT = "jnp.where(jax.random.bernoulli(key, 1 - P, x.shape), {} * SCALE, 0)"
WORKLOADS = {
    "dropout_train": _masked(
        "mask",
        3,
        torch_out="torch.addcmul(zero, x, mask, value=SCALE, out=out)",
        jax="x * mask * SCALE",
        onnx="m = Mul(x, mask)  y = Mul(m, scale)",
    ),
    "dropout_train_bool": _masked(
        "keep", 2.25, torch_out="torch.mul(x, keep, out=out).mul_(SCALE)", jax="jnp.where(keep, x * SCALE, 0)"
    ),
    "dropout_eval": Workload(
        "x",
        2,
        "pkc.dropout_eval(x{})",
        peers={"torch": "x.clone()", "torch_out": "out.copy_(x)", "numpy": "np.positive(x, out)"},
    ),
    "dropout": Workload(
        "x",
        2,
        "pkc.dropout(x, P, 7{})",
        "pkc.dropout_backward(dy, P, 7{})",
        "pt.dropout(x, P)",
        random=True,
        peers={
            "torch": "F.dropout(x, P)",
            "jax": _JAX_DROPOUT.format("x"),
            "onnx": "y = Dropout(x, p, training)",
            "numpy": "np.multiply(y := np.multiply(x, random.random(x.shape, np.float32) >= P, out), SCALE, y)",
        },
    ),
    "bias_dropout_add": Workload(
        "x bias other",
        3,
        "pkc.bias_dropout_add(x, bias, other, P, 7{})",
        "pkc.bias_dropout_add_backward(dy, P, 7{})",
        "pt.bias_dropout_add(x, bias, other, P)",
        "x bias",
        random=True,
        peers={
            "torch": "other + F.dropout(x + bias, P)",
            "torch_out": "F.dropout(torch.add(x, bias, out=out), P, inplace=True).add_(other)",
            "jax": "other + " + _JAX_DROPOUT.format("(x + bias)"),
        },
    ),
}
