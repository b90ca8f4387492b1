"""The contracts of the loss and its gradient, with every option."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import pkc
from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, decode, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.rows import Softmax, logits, product, total
from pkc.contracts.softmax import NUMPY_SHIFTED
from pkc.contracts.workload import Workload


def labels(draws: Draws, x: Array) -> Array:
    """A third are their row's leader, whose loss is the small one, and a few are ignored."""
    kind = draws.integers(x.shape[:-1], 9)
    return np.where(kind < 3, x.argmax(axis=-1), np.where(kind == 3, -100, draws.integers(kind.shape, x.shape[-1])))


def distribution(draws: Draws, x: Array) -> Array:
    mass = draws.uniform(x.shape) * (draws.integers(x.shape, 3) > 0) * (x > -1e4)
    return draws.format.round(mass * 2.0 ** -(x.shape[-1].bit_length() - 1))


def cases(draws: Draws) -> Iterator[Case]:
    for x, random in logits(draws):
        indexed = {"logits": x, "targets": labels(draws, x), "reduction": "none"}
        soft = indexed | {"targets": distribution(draws, x)}
        weight = draws.uniform(x.shape[-1:], -0.5, 1) * (draws.integers(x.shape[-1:], 4) > 0)
        variants = [indexed, soft, indexed | {"label_smoothing": 0.1}]
        if x.size < 10**4:
            variants += [
                indexed | {"weight": weight, "reduction": "sum"},
                indexed | {"weight": weight, "label_smoothing": 0.2, "softcap": 7.5, "z_loss": 0.01},
            ]
        if x.size < 10**4 and random:
            variants += [
                indexed | {"reduction": "mean", "weight": abs(weight)},
                indexed | {"reduction": "mean", "z_loss": 1e-4, "softcap": 30.0, "denominator": 3.0},
                soft | {"reduction": "mean", "weight": weight, "label_smoothing": 0.1, "z_loss": 0.5},
            ]
        yield from (Case(arguments, random) for arguments in variants)
    x = draws.bell((3, 45, 70), 3)
    yield Case({"logits": x.swapaxes(1, 2), "targets": labels(draws, x), "axis": 1}, True)
    x = draws.bell((40000, 2), 3)
    yield Case({"logits": x, "targets": draws.integers((40000,), 3).astype(np.int8), "ignore_index": 2}, True)


def backward_cases(draws: Draws) -> Iterator[Case]:
    for case in cases(draws):
        per_row = case.arguments.get("reduction") == "none"
        dloss = draws.any_size(case.arguments["logits"].shape[:-1], -9, 24) if per_row else -1.5
        yield Case({"dloss": dloss} | case.arguments, case.random)


class Loss:
    """The exact loss and gradient. `mass` is what multiplies each class's -log p."""

    def __init__(
        self,
        setting: Setting,
        logits: Array,
        targets: Array,
        axis: int = -1,
        reduction: str = "mean",
        ignore_index: int = -100,
        weight: Array | None = None,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        softcap: float | None = None,
        denominator: float | None = None,
    ) -> None:
        lift, x = setting.maths.lift, np.moveaxis(logits, axis, -1)
        self.setting, self.axis, self.reduction, self.z_loss = setting, axis, reduction, z_loss
        self.slope: Any = 1
        if softcap is not None:
            e = setting.maths.library.exp(-2 * abs(lift(np.clip(np.nan_to_num(x), -1e5, 1e5))) / softcap)
            self.slope = 4 * e / (1 + e) ** 2
            # Bounds are measured from the capped logits, which have a contract of their own.
            x = decode(pkc.softcap(setting.format.computing.encode(x), softcap, backend="scalar"))
        self.row = Softmax(setting, x)

        weights = lift(np.ones(x.shape[-1]) if weight is None else weight)
        indexed = targets.dtype.kind != "f"
        self.counts = (targets != ignore_index if indexed else np.ones(x.shape[:-1], bool))[..., None]
        share = np.arange(x.shape[-1]) == targets[..., None] if indexed else np.moveaxis(targets, axis, -1)
        self.own = weights * share * (1 - lift(label_smoothing))
        self.mass = self.own + weights * label_smoothing / x.shape[-1]
        self.is_plain = indexed and not label_smoothing and not z_loss and softcap is None
        self.divisor: Any = (weights * share * self.counts).sum() if indexed else self.counts.size
        self.divisor = 1 if reduction != "mean" else self.divisor if denominator is None else denominator

    def _over_divisor(self, values: Any) -> Any:
        return values / self.divisor if self.divisor else values * 0

    def loss(self) -> Expected:
        setting, row = self.setting, self.row
        terms = product(self.mass, -row.log_p)
        value, size = total(terms), total(size_of(terms))
        error = total(np.where(self.mass == 0, 0, row.log_error(terms)))
        if self.z_loss:
            logsumexp, its_error = row.logsumexp()
            value, size = value + self.z_loss * logsumexp**2, size + self.z_loss * size_of(logsumexp**2)
            error = error + 2 * self.z_loss * size_of(logsumexp) * its_error
        error = error + (0 if self.is_plain else setting.sum_error(size))
        value, error = np.where(self.counts, row.mark(value), 0)[..., 0], np.where(self.counts, error, 0)[..., 0]
        if self.reduction != "none":
            error = size_of(self._over_divisor(error.sum() + setting.sum_error(size_of(value).sum())))
            value = self._over_divisor(value.sum())
        return Expected(value, error, setting.format.computing.name)

    def gradient(self, dloss: Any) -> Expected:
        setting, row = self.setting, self.row
        g = self._over_divisor(setting.maths.lift(dloss))[..., None] if np.ndim(dloss) else self._over_divisor(dloss)
        g = g * self.slope
        if self.is_plain:
            value = g * np.where(self.own != 0, -row.miss * self.own, row.p * total(self.own))
            error = row.p_error(value)
        else:
            logsumexp, its_error = row.logsumexp()
            value = g * (row.p * (total(self.mass) + 2 * self.z_loss * logsumexp) - self.mass)
            spread = g * row.p * (total(abs(self.mass)) + 2 * self.z_loss * abs(logsumexp))
            error = row.p_error(spread) + 2 * self.z_loss * its_error * size_of(g * row.p)
            error = error + setting.sum_error(size_of(spread) + size_of(g * self.mass))
        value = np.where(self.counts, row.mark(value), 0)
        return Expected(np.moveaxis(value, -1, self.axis), np.moveaxis(error * self.counts, -1, self.axis))


def with_grad(setting: Setting, **arguments: Any) -> list[Expected]:
    loss = Loss(setting, **arguments)
    return [loss.loss(), loss.gradient(setting.maths.lift(1.0))]


def _never_negative(run: Runner, draws: Draws) -> Any:
    x = draws.bell((99, 7), 20)
    return ~np.signbit(run("cross_entropy", x, distribution(draws, x), reduction="none"))


def _finite(run: Runner, draws: Draws) -> Any:
    return np.isfinite(
        run("cross_entropy", draws.any_size((99, 7), -9, 100), draws.integers((99,), 7), reduction="none")
    )


def _three_forms_agree(run: Runner, draws: Draws) -> list[Any]:
    x, targets = draws.bell((99, 7), 20), draws.integers((99,), 7)
    loss = run("cross_entropy", x, targets, reduction="none")
    log_p = run("log_softmax", x, dtype=draws.format.computing.name)[np.arange(99), targets]
    return [same_bits(loss, run("cross_entropy", x, np.eye(7)[targets], reduction="none")), (loss == -log_p).all()]


def _uniform_gives_log_n(run: Runner, draws: Draws) -> list[Any]:
    ulp = draws.format.computing.ulp
    return [
        abs(run("cross_entropy", np.ones((1, n)), np.zeros(1, int)) - math.log(n)) <= 2 * ulp(math.log(n))
        for n in (2, 10, 4099)
    ]


def _one_pass_is_both(run: Runner, draws: Draws) -> list[bool]:
    x = draws.bell((9, 333), 3)
    arguments = {"logits": x, "targets": labels(draws, x), "label_smoothing": 0.1}
    loss, gradient = run("cross_entropy_with_grad", **arguments)
    return [
        same_bits(loss, run("cross_entropy", **arguments)),
        same_bits(gradient, run("cross_entropy_backward", 1.0, **arguments)),
    ]


def _masked_gets_zero(run: Runner, draws: Draws) -> Any:
    x = draws.bell((9, 333), 3)
    x[:, 1::2] = -np.inf
    return run("cross_entropy_backward", 2.0**60, x, np.zeros(9, int))[:, 1::2] == 0


CONTRACTS = [
    Contract(
        "cross_entropy",
        "that of log_softmax; with options, that of a sum",
        cases,
        lambda setting, **arguments: [Loss(setting, **arguments).loss()],
        {
            "never negative for a distribution": _never_negative,
            "finite for finite logits": _finite,
            "an index, a one-hot row and log_softmax agree": _three_forms_agree,
            "uniform logits give ln n": _uniform_gives_log_n,
        },
    ),
    Contract(
        "cross_entropy_backward",
        "that of softmax; with options, that of a sum",
        backward_cases,
        lambda setting, dloss, **arguments: [Loss(setting, **arguments).gradient(setting.maths.lift(dloss))],
        {"exactly 0 at -inf": _masked_gets_zero},
    ),
    Contract(
        "cross_entropy_with_grad",
        "those of cross_entropy and its backward op",
        cases,
        with_grad,
        {"the bits of cross_entropy and its backward op": _one_pass_is_both},
    ),
]


def _loss(inputs: str, moved: int, options: str = "", **peers: str) -> Workload:
    arguments = inputs.replace(" ", ", ") + options
    forward = f"pkc.cross_entropy({arguments}{{}})"
    backward = f"pkc.cross_entropy_backward(1.0, {arguments}{{}})"
    return Workload(inputs, moved, forward, backward, f"pt.cross_entropy({arguments})", reduces=True, peers=peers)


# Liger overwrites the logits with their gradient. Its time does not depend on their values.
_DIFFERENTIABLE = {
    "torch": "F.cross_entropy(x, labels)",
    "liger": "liger.liger_cross_entropy(x, labels)",
    "jax": "-(pick(x, labels) - nn.logsumexp(x, -1)).mean()",
}
_NEXT = "labels.reshape(2, -1)[:, 1:]"
WORKLOADS = {
    "cross_entropy": _loss(
        "x labels",
        1,
        "",
        **_DIFFERENTIABLE,
        onnx="y = SoftmaxCrossEntropyLoss(x, labels)",
        scipy="-special.log_softmax(x, -1)[row, labels].mean()",
        numpy=f"(-{NUMPY_SHIFTED}[row, labels] + np.log(np.exp(y, y).sum(-1))).mean()",
    ),
    "cross_entropy_with_grad": Workload(
        "x labels",
        2,
        "pkc.cross_entropy_with_grad(x, labels{})",
        peers=_DIFFERENTIABLE | {"numpy": "loss_with_grad(x, labels, row, out)"},
    ),
    "cross_entropy_axis1": Workload(
        "x labels",
        1,
        "pkc.cross_entropy(x, labels, axis=1{})",
        "pkc.cross_entropy_backward(1.0, x, labels, axis=1{})",
        "pt.cross_entropy(x, labels)",
        reduces=True,
        axis=1,
        peers={
            "torch": "F.cross_entropy(x, labels)",
            "jax": "(nn.logsumexp(x, 1) - jnp.take_along_axis(x, labels[:, None], 1)[:, 0]).mean()",
            "onnx": "y = SoftmaxCrossEntropyLoss(x, labels)",
        },
    ),
    "cross_entropy_soft": _loss(
        "x soft",
        2,
        torch="F.cross_entropy(x, soft)",
        jax="-(soft * nn.log_softmax(x)).sum(-1).mean()",
        scipy="-np.vdot(special.log_softmax(x, -1), soft) / rows",
    ),
    "cross_entropy_sliced": Workload(
        "x labels",
        1,
        f"pkc.cross_entropy(x.reshape(2, -1, width)[:, :-1], {_NEXT}{{}})",
        reduces=True,
        peers={
            "torch": f"F.cross_entropy(x.view(2, -1, width)[:, :-1].flatten(0, 1), {_NEXT}.flatten())",
            "jax": f"(nn.logsumexp(y := x.reshape(2, -1, width)[:, :-1], -1) - pick(y, {_NEXT})).mean()",
        },
    ),
    "cross_entropy_smoothed": _loss(
        "x labels",
        1,
        ", label_smoothing=0.1, z_loss=1e-4",
        torch="F.cross_entropy(x, labels, label_smoothing=0.1) + 1e-4 * x.logsumexp(-1).square().mean()",
        liger="liger.liger_cross_entropy(x, labels, label_smoothing=0.1, lse_square_scale=1e-4)",
        jax="((z := nn.logsumexp(x, -1)) - (0.9 * pick(x, labels) + 0.1 * x.mean(-1)) + 1e-4 * z * z).mean()",
    ),
}
