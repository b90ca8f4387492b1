"""The contracts of token_logprobs and the entropy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.cross_entropy import labels
from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Invariant, Runner, Setting, size_of
from pkc.contracts.rows import Softmax, logits, product, total
from pkc.contracts.workload import Workload


def cases(draws: Draws) -> Iterator[Case]:
    for x, random in logits(draws):
        several = np.stack([labels(draws, x) for _ in range(3)], axis=-1)
        yield Case({"logits": x, "index": labels(draws, x)}, random)
        yield Case({"logits": x, "index": several, "temperature": 0.7, "return_entropy": True}, random)


def backward_cases(draws: Draws) -> Iterator[Case]:
    for case in cases(draws):
        arguments = dict(case.arguments, dlogprobs=draws.bell(case.arguments["index"].shape))
        if arguments.pop("return_entropy", False):
            arguments["dentropy"] = draws.bell(arguments["logits"].shape[:-1])
        yield Case(arguments, case.random)


def _softmax(setting: Setting, logits: Array, temperature: float) -> tuple[Softmax, float]:
    computing = np.dtype(setting.format.computing.name).type
    scaled = logits.astype(computing) / computing(temperature)
    return Softmax(setting, scaled.astype(np.float64)), float(computing(temperature))


def _entropy(row: Softmax) -> tuple[Any, Array]:
    terms = product(row.p * (size_of(row.distance) < 5000), -row.log_p)
    return total(terms), total(row.p_error(terms) + row.log_error(terms) + row.setting.sum_error(terms))


def token_logprobs(
    setting: Setting, logits: Array, index: Array, temperature: float = 1.0, return_entropy: bool = False
) -> list[Expected]:
    row, _ = _softmax(setting, logits, temperature)
    picks = index.reshape((*logits.shape[:-1], -1))
    value = np.where(picks == -100, 0, np.take_along_axis(row.mark(row.log_p), np.maximum(picks, 0), axis=-1))
    value, computing = value.reshape(index.shape), setting.format.computing.name
    entropy, error = _entropy(row)
    optional = [Expected(row.mark(entropy)[..., 0], error[..., 0], computing)] * return_entropy
    return [Expected(value, row.log_error(value), computing), *optional]


def token_logprobs_backward(
    setting: Setting,
    dlogprobs: Array,
    logits: Array,
    index: Array,
    temperature: float = 1.0,
    dentropy: Array | None = None,
) -> list[Expected]:
    row, divisor = _softmax(setting, logits, temperature)
    picks = index.reshape((*logits.shape[:-1], 1, -1))
    hits = setting.maths.lift(dlogprobs.reshape(picks.shape) * (picks == np.arange(logits.shape[-1])[:, None]))
    own, own_size = hits.sum(axis=-1), abs(hits).sum(axis=-1)
    value, spread, error = own - row.p * total(own), row.p * total(own_size), np.zeros(())
    counts = (picks != -100).any(axis=-1)
    if dentropy is not None:
        entropy, its_error = _entropy(row)
        weight, surprise = row.p * dentropy[..., None], np.minimum(-row.log_p, 5000)
        value, spread = value + weight * (surprise - entropy), spread + abs(weight) * (surprise + entropy)
        error, counts = size_of(weight) * its_error, counts | (dentropy[..., None] != 0)
    # The ULP are those of the result, so a small temperature does not widen the bound of a subnormal gradient.
    error = error / divisor + row.p_error(spread / divisor) + setting.sum_error(size_of(spread + own_size) / divisor)
    return [Expected(np.where(counts, row.mark(value / divisor), 0), error)]


def entropy_cases(draws: Draws) -> Iterator[Case]:
    return (Case({"logits": x}, random) for x, random in logits(draws))


def entropy_backward_cases(draws: Draws) -> Iterator[Case]:
    return (Case({"dy": draws.bell(x.shape[:-1]), "logits": x}, random) for x, random in logits(draws))


def entropy(setting: Setting, logits: Array) -> list[Expected]:
    return token_logprobs(setting, logits, np.zeros(logits.shape[:-1], int), return_entropy=True)[1:]


def entropy_backward(setting: Setting, dy: Array, logits: Array) -> list[Expected]:
    return token_logprobs_backward(setting, np.zeros(dy.shape), logits, np.full(dy.shape, -100), dentropy=dy)


def _is_the_entropy_of_logprobs(run: Runner, draws: Draws) -> bool:
    x = draws.bell((9, 333), 4)
    return same_bits(run("entropy", x), run("token_logprobs", x, labels(draws, x), return_entropy=True)[1])


def _own_temperatures(op: str) -> Invariant:
    def holds(run: Runner, draws: Draws) -> list[bool]:
        temperatures = draws.format.round(np.array([1, 0.7, 0.01, 3, 0.7]))
        arrays = [draws.bell((5, 2)), draws.bell((5, 131), 3), draws.integers((5, 2), 131)][op == "token_logprobs" :]
        batch = run(op, *arrays, temperature=temperatures, softcap=5.0)
        alone = [run(op, *arrays, temperature=float(each), softcap=5.0) for each in temperatures]
        return [same_bits(batch[row], alone[row][row]) for row in range(5)]

    return holds


def _cap_comes_first(run: Runner, draws: Draws) -> bool:
    x, index = draws.bell((20, 23), 9), draws.integers((20,), 23)
    capped = run("softcap", x.astype(draws.format.computing.name), 5.0).astype(draws.format.computing.name)
    expected = run("token_logprobs", capped, index, temperature=0.7)
    return same_bits(run("token_logprobs", x, index, temperature=0.7, softcap=5.0), expected)


def _any_index_may_be_ignored(run: Runner, draws: Draws) -> bool:
    x, index = draws.bell((20, 3), 3), draws.integers((20,), 3)
    expected = run("token_logprobs", x, np.where(index == 1, -100, index))
    return same_bits(run("token_logprobs", x, index, ignore_index=1), expected)


def _is_minus_the_loss(run: Runner, draws: Draws) -> Any:
    x = draws.bell((9, 333), 9)
    index = labels(draws, x)
    return run("token_logprobs", x, index) == -run("cross_entropy", x, index, reduction="none")


def _alone_as_in_a_batch(run: Runner, draws: Draws) -> list[bool]:
    x, index = draws.bell((20, 23), 3), draws.integers((20,), 23)
    batch = run("token_logprobs", x, index, temperature=0.8, return_entropy=True)[0]
    return [same_bits(run("token_logprobs", x[i], np.array(index[i]), temperature=0.8), batch[i]) for i in range(20)]


def _temperature_divides_first(run: Runner, draws: Draws) -> bool:
    x, index = draws.bell((20, 23), 3), draws.integers((20,), 23)
    computing = np.dtype(draws.format.computing.name).type
    divided = x.astype(computing) / computing(0.7)
    return same_bits(run("token_logprobs", x, index, temperature=0.7), run("token_logprobs", divided, index))


def _repeats_add_up(run: Runner, draws: Draws) -> bool:
    x, index = draws.bell((20, 23), 3), draws.integers((20, 3), 23)
    halves = run("token_logprobs_backward", np.ones((20, 6)), x, np.tile(index, 2))
    return same_bits(halves, run("token_logprobs_backward", np.full((20, 3), 2.0), x, index))


def _ignored_row_gets_zero(run: Runner, _: Draws) -> Any:
    x, index = np.full((3, 5), np.nan), np.full(3, -100)
    return [run("token_logprobs_backward", np.ones(3), x, index, dentropy=each) == 0 for each in (None, np.zeros(3))]


def _cold_gradient_survives(run: Runner, draws: Draws) -> Any:
    """The rows are ever more confident, until the gradient underflows."""
    gaps = np.linspace(0.005, 0.078 if draws.format.name == "float64" else 0.012, 99)
    x, index = draws.format.round(np.stack([0 * gaps, -gaps], axis=-1)), np.zeros(99, int)
    gradient = run("token_logprobs_backward", np.ones(99), x, index, temperature=1e-4)
    row, temperature = _softmax(Setting(draws.format), x, 1e-4)
    exact = np.exp(-row.distance[:, 1:] - np.log(temperature)) * [1, -1]
    return abs(gradient - exact) <= 1e-4 * abs(exact) + 2 * draws.format.ulp(exact)


CONTRACTS = [
    Contract(
        "token_logprobs",
        "that of log_softmax; for the entropy, that of a sum",
        cases,
        token_logprobs,
        {
            "it is the negative of cross_entropy": _is_minus_the_loss,
            "the same bits alone as in a batch": _alone_as_in_a_batch,
            "a temperature gives the bits of logits divided by it": _temperature_divides_first,
            "a row's own temperature gives the bits of a shared one": _own_temperatures("token_logprobs"),
            "a cap gives the bits of capped logits": _cap_comes_first,
            "any index may be the ignored one": _any_index_may_be_ignored,
        },
    ),
    Contract(
        "token_logprobs_backward",
        "its terms' errors, plus 2^-21 of their sizes",
        backward_cases,
        token_logprobs_backward,
        {
            "an index given twice counts twice": _repeats_add_up,
            "an ignored row gets 0, whatever it holds": _ignored_row_gets_zero,
            "a small temperature loses no subnormal gradient": _cold_gradient_survives,
            "a row's own temperature gives the bits of a shared one": _own_temperatures("token_logprobs_backward"),
        },
    ),
    Contract(
        "entropy",
        "its terms' errors, plus 2^-21 of their sizes",
        entropy_cases,
        entropy,
        {"the bits of token_logprobs' entropy": _is_the_entropy_of_logprobs},
    ),
    Contract(
        "entropy_backward",
        "its terms' errors, plus 2^-21 of their sizes",
        entropy_backward_cases,
        entropy_backward,
        {"a masked logit gets 0": lambda run, _: run("entropy_backward", 1.0, np.array([1, 2, -np.inf]))[2] == 0},
    ),
]

_JAX_LOG_P = "pick(x, labels) - nn.logsumexp(x, -1)"
_GATHER = "gather(-1, labels[:, None])[:, 0]"
WORKLOADS = {
    "token_logprobs": Workload(
        "x labels",
        1,
        "pkc.token_logprobs(x, labels{})",
        "pkc.token_logprobs_backward(dy, x, labels{})",
        "pt.token_logprobs(x, labels)",
        reduces=True,
        peers={
            "torch": f"x.log_softmax(-1).{_GATHER}",
            "jax": _JAX_LOG_P,
            "scipy": "special.log_softmax(x, -1)[row, labels]",
        },
    ),
    "entropy": Workload(
        "x",
        1,
        "pkc.entropy(x{})",
        "pkc.entropy_backward(dy, x{})",
        "pt.entropy(x)",
        reduces=True,
        peers={
            "torch": "-((log_p := x.log_softmax(-1)).exp() * log_p).sum(-1)",
            "jax": "-(nn.softmax(x) * nn.log_softmax(x)).sum(-1)",
        },
    ),
    "token_logprobs_entropy": Workload(
        "x labels",
        1,
        "pkc.token_logprobs(x, labels, return_entropy=True{})",
        reduces=True,
        peers={
            "torch": f"((log_p := x.log_softmax(-1)).{_GATHER}, -(log_p.exp() * log_p).sum(-1))",
            "jax": f"({_JAX_LOG_P}, -(nn.softmax(x) * nn.log_softmax(x)).sum(-1))",
        },
    ),
}
