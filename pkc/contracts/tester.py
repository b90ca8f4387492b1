"""The one tester that runs any contract on any backend and type."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkc import contracts
from pkc.contracts import stored
from pkc.contracts.formats import FORMATS, Array, Format, canonical_bits, decode, type_of
from pkc.contracts.model import Case, Expected, Maths, Runner, Setting, path_of


@dataclass(frozen=True)
class Target:
    """An expected result in float64. `rest` and `allowed` are in ULP of its type; `allowed` is None for exact bits."""

    type: str
    nearest: Array
    rest: Array | None = None
    allowed: Array | None = None


@dataclass(frozen=True)
class Failure:
    what: str
    reproduce: str


@dataclass
class Outcome:
    """Of one op, type and backend. The worst error is the one nearest its bound, in ULP of the result's type."""

    op: str
    type: str
    backend: str
    worst_error: float = 0.0
    bound_there: float = 0.0
    hash: str = ""
    failures: list[Failure] = field(default_factory=list)

    @property
    def share_of_bound(self) -> float:
        return self.worst_error / self.bound_there if self.bound_there else 0.0


def target_of(expected: Expected, data: Format) -> Target:
    type, nearest = expected.type or data.name, np.asarray(expected.value, np.float64)
    if expected.error is None:
        return Target(type, nearest)
    format = FORMATS[type]
    ulp = format.ulp(nearest)
    rest = np.asarray((expected.value - np.where(np.isfinite(nearest), nearest, 0)) / ulp, np.float64)
    allowed = np.minimum(np.asarray(expected.error, np.float64) / ulp, 1e300) + (
        0 if format is format.computing else 0.5
    )
    return Target(type, nearest, np.where(np.isfinite(nearest), rest, 0), np.where(np.isfinite(nearest), allowed, 0))


def targets_of(op: str, case: Case, format: Format, maths: Maths | None = None) -> list[Target]:
    with np.errstate(all="ignore"):
        setting = Setting(format, maths or Maths(), case.random)
        return [target_of(each, format) for each in contracts.CONTRACTS[op].reference(setting, **case.arguments)]


def stored_targets(op: str, number: int, case: Case) -> list[Target] | None:
    """NumPy has no wider type on every machine, so float64 results with a bound are compared with stored values."""
    targets = targets_of(op, case, FORMATS["float64"])
    if all(target.allowed is None for target in targets):
        return targets
    if case.size > stored.LARGEST_STORED_CASE:
        return None
    values = stored.float64_values()
    return [t if t.allowed is None else Target(t.type, *values[f"{op}/{number}/{i}"]) for i, t in enumerate(targets)]


def errors_of(result: Array, target: Target) -> tuple[Array, Array]:
    """Each element's error and its bound. An overflow counts as the float that would follow the largest."""
    differs = canonical_bits(result) != canonical_bits(target.nearest)
    if target.allowed is None:
        return np.where(differs, np.inf, 0), np.zeros(result.shape)
    format = FORMATS[target.type]
    ulp, beyond = format.ulp(target.nearest), format.largest + format.ulp(format.largest).item()
    error = abs((np.clip(result, -beyond, beyond) - np.clip(target.nearest, -beyond, beyond)) / ulp - target.rest)
    error = np.minimum(error, 1e300)  # as the bound is, since an ULP of 0 is tiny
    special = ~np.isfinite(target.nearest) | np.isnan(result) | (np.isinf(result) & (abs(target.nearest) >= beyond))
    agrees = ~differs | (np.isinf(result) & (np.sign(result) == np.sign(target.nearest)))
    return np.where(special, np.where(agrees, 0, np.inf), error), np.broadcast_to(target.allowed, result.shape)


def compare(outcome: Outcome, results: Sequence[Any], targets: Sequence[Target], reproduce: str) -> None:
    found = [(type_of(result), decode(result).shape) for result in results]
    wanted = [(target.type, target.nearest.shape) for target in targets]
    if found != wanted:
        outcome.failures.append(Failure(f"the results are {found}, not {wanted}", reproduce))
        return
    for number, (result, target) in enumerate(zip(map(decode, results), targets, strict=True)):
        if result.size == 0:
            continue
        error, bound = errors_of(result, target)
        share = np.where(error == 0, 0, error / bound)
        at = tuple(map(int, np.unravel_index(share.argmax(), share.shape)))  # a NaN wins
        if not share[at] <= 1:
            what = f"result {number} at {at} is {result[at].item()!r}, not {target.nearest[at].item()!r}"
            outcome.failures.append(Failure(f"{what}: {error[at]:.3g} ULP off, bound {bound[at]:.3g}", reproduce))
        if np.isfinite(share[at]) and share[at] > outcome.share_of_bound:
            outcome.worst_error, outcome.bound_there = float(error[at]), float(bound[at])


def check(op: str, runners: Sequence[Runner]) -> list[Outcome]:
    """Checks an op's bound, invariants and hash with runners of one type, which share the reference's cost."""
    format = runners[0].format
    outcomes = [Outcome(op, format.name, runner.backend) for runner in runners]
    digests = [hashlib.sha256() for _ in runners]
    with np.errstate(all="ignore"):
        for number, case in enumerate(contracts.cases(op, format.name)):
            targets = stored_targets(op, number, case) if format.name == "float64" else targets_of(op, case, format)
            passed: tuple[bytes, Outcome] | None = None
            for runner, outcome, digest in zip(runners, outcomes, digests, strict=True):
                results = runner.results(op, **case.arguments)
                content = b"".join(type_of(r).encode() + canonical_bits(decode(r)).tobytes() for r in results)
                digest.update(content)
                if passed and content == passed[0]:
                    outcome.worst_error, outcome.bound_there = passed[1].worst_error, passed[1].bound_there
                elif targets is not None:
                    reproduce = f"arguments = contracts.arguments({op!r}, {format.name!r}, case={number})\n"
                    compare(
                        outcome,
                        results,
                        targets,
                        f"{reproduce}print(pkc.{path_of(op)}(**arguments, backend={runner.backend!r}))",
                    )
                    passed = None if outcome.failures else (content, outcome)

    for runner, outcome, digest in zip(runners, outcomes, digests, strict=True):
        made = f"contracts.Runner({runner.backend!r}, contracts.FORMATS[{format.name!r}])"
        for name in contracts.CONTRACTS[op].invariants:
            if not contracts.invariant_holds(op, name, runner):
                outcome.failures.append(
                    Failure(f"not true: {name}", f"print(contracts.invariant_holds({op!r}, {name!r}, {made}))")
                )
        outcome.hash, committed = digest.hexdigest()[:16], stored.hashes().get(op, {}).get(format.name)
        if outcome.hash != committed:
            reproduce = f"from pkc.contracts import tester\nprint(tester.check({op!r}, [{made}])[0].hash)"
            outcome.failures.append(Failure(f"the results hash to {outcome.hash}, not {committed}", reproduce))
    return outcomes
