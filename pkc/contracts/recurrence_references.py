"""The recurrences and their gradients, as plain loops over `Bounded` values.

Every array is given the axes (batch, heads, rows, columns) of the delta rule's state, after one for any tokens.
"""

import math
from collections.abc import Sequence

import numpy as np

from pkc.contracts.bounded import Bounded
from pkc.contracts.formats import Array
from pkc.contracts.model import Expected, Setting, size_of

_ROWS, _COLUMNS = -2, -1
_OF_PARTS = 2  # the roundings of `pkc.sum`
_ALONG_A_ROW = 6 + _OF_PARTS  # after the halvings of a band


class Arrays:
    """Brings one call's arrays to the common axes, and its results back."""

    def __init__(self, setting: Setting, data: Array, key: Array) -> None:
        self.setting, self.wide = setting, setting.format.computing.name
        self.batch, self.tokens, self.heads, self.width = data.shape
        self.groups, self.size = key.shape[2:]

    def by_token(self, values: Array) -> Bounded:
        return Bounded.exact(self.setting, np.moveaxis(values, 1, 0))

    def columns(self, values: Array) -> Bounded:
        return self.by_token(values[:, :, :, None])

    def numbers(self, values: Array) -> Bounded:
        return self.by_token(values[..., None, None])

    def keys(self, values: Array) -> Bounded:
        return self.by_token(values.repeat(self.heads // self.groups, 2)[..., None])

    def state(self, values: Array | None) -> Bounded:
        zeros = np.zeros((self.batch, self.heads, self.size, self.width))
        return Bounded.exact(self.setting, zeros if values is None else values)

    def dot(self, a: Bounded, b: Bounded) -> Bounded:
        """Down each column, in runs of fused multiply-adds."""
        return a.times(b, 0).sum(_ROWS, min(self.size, 32) + math.ceil(self.size / 32))

    def over_group(self, terms: Bounded) -> Bounded:
        shape = (self.batch, self.groups, self.heads // self.groups, self.size, self.width)
        return terms.moved(lambda array: array.reshape(shape)).sum((2, _COLUMNS), _ALONG_A_ROW)

    def stacked(self, tokens: Sequence[Bounded], like: Array, type: str | None = None) -> Expected:
        if not tokens:
            return Expected(np.zeros(like.shape), 0, type)
        value, error = (np.stack([getattr(each, part) for each in tokens], 1) for part in ("value", "error"))
        return Expected(value.reshape(like.shape), error.reshape(like.shape), type)

    def whole(self, values: Bounded) -> Expected:
        return Expected(values.value, values.error, self.wide)


def _transposed(values: Array | None) -> Array | None:
    return None if values is None else np.swapaxes(values, _ROWS, _COLUMNS)


class Scan(Arrays):
    def __init__(self, setting: Setting, x: Array, dt: Array, a: Array, b: Array, c: Array, state: Array | None):
        super().__init__(setting, x, b)
        self.x, self.dt, self.b, self.c = self.columns(x), self.numbers(dt), self.keys(b), self.keys(c)
        self.a = Bounded.exact(setting, a[:, None, None] if a.ndim == 1 else a[:, :, None])
        self.factor, self.written = (self.dt * self.a).exp(), self.dt * self.x
        self.states = [self.state(_transposed(state))]
        for t in range(self.tokens):
            self.states.append(self.factor[t] * self.states[t] + self.b[t] * self.written[t])


def selective_scan(
    setting: Setting, x: Array, dt: Array, a: Array, b: Array, c: Array, state: Array | None = None
) -> list[Expected]:
    scan = Scan(setting, x, dt, a, b, c, state)
    y = [scan.dot(scan.c[t], scan.states[t + 1]) for t in range(scan.tokens)]
    return [scan.stacked(y, x), scan.whole(scan.states[-1].moved(_transposed))]


def selective_scan_backward(
    setting: Setting,
    dy: Array | None,
    dstate: Array | None,
    x: Array,
    dt: Array,
    a: Array,
    b: Array,
    c: Array,
    state: Array | None = None,
) -> list[Expected]:
    scan = Scan(setting, x, dt, a, b, c, state)
    upstream, carried = scan.columns(np.zeros(x.shape) if dy is None else dy), scan.state(_transposed(dstate))
    da = Bounded.exact(setting, np.zeros((scan.batch, scan.heads, scan.size if a.ndim == 2 else 1, scan.width)))
    dx, ddt, db, dc = [], [], [], []
    for t in reversed(range(scan.tokens)):
        gradient = carried + scan.c[t] * upstream[t]
        decayed = scan.factor[t] * scan.states[t]
        dwritten = scan.dot(scan.b[t], gradient)
        dexponent = scan.dot(gradient, decayed) if a.ndim == 1 else gradient * decayed
        through_decay = dexponent * scan.a if a.ndim == 1 else scan.dot(dexponent, scan.a)
        da = da + dexponent * scan.dt[t]
        dx.append(dwritten * scan.dt[t])
        ddt.append((through_decay + dwritten * scan.x[t]).sum(_COLUMNS, _OF_PARTS))
        db.append(scan.over_group(gradient * scan.written[t]))
        dc.append(scan.over_group(scan.states[t + 1] * upstream[t]))
        carried = scan.factor[t] * gradient
    return [
        scan.stacked(dx[::-1], x),
        scan.stacked(ddt[::-1], dt, scan.wide),
        scan.whole(da.sum((0, _COLUMNS), _OF_PARTS).moved(lambda array: array.reshape(a.shape))),
        scan.stacked(db[::-1], b, scan.wide),
        scan.stacked(dc[::-1], c, scan.wide),
        scan.whole(carried.moved(_transposed)),
    ]


class DeltaRule(Arrays):
    """A step subtracts, so a bound for each element could double at every token. That of a column's norm does not."""

    def __init__(self, setting: Setting, q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array | None):
        super().__init__(setting, v, k)
        self.q, self.k, self.v, self.beta = self.keys(q), self.keys(k), self.columns(v), self.numbers(beta)
        self.factor = (self.numbers(g) if g.ndim == 3 else self.by_token(g[..., None])).exp()
        along_key = 1 - self.beta.value * (self.k.value**2).sum(_ROWS, keepdims=True)
        largest_factor = size_of(self.factor.value).max(_ROWS, keepdims=True, initial=0)
        self.growth = largest_factor * np.maximum(1, size_of(along_key))
        self.states = [self.state(state)]
        for t in range(self.tokens):
            decayed, missing = self.recall(t, self.states[t].with_error(0))
            self.states.append(self.carried(t, self.states[t], decayed + self.k[t] * (self.beta[t] * missing)))

    def recall(self, t: int, state: Bounded) -> tuple[Bounded, Bounded]:
        """The decayed state, and what it lacks of v."""
        decayed = self.factor[t] * state
        return decayed, self.v[t] - self.dot(self.k[t], decayed)

    def through_delta(self, t: int, gradient: Bounded) -> tuple[Bounded, Bounded, Bounded]:
        """From the gradient of the token's state, those of delta, v and the decayed state."""
        ddelta = self.dot(self.k[t], gradient)
        dv = self.beta[t] * ddelta
        return ddelta, dv, gradient - self.k[t] * dv

    def carried(self, t: int, old: Bounded, new: Bounded) -> Bounded:
        """`new` has only this step's errors, and each of `old`'s bounds its whole column's norm."""
        added = np.hypot.reduce(new.error, _ROWS, keepdims=True, initial=0)
        return new.with_error(self.growth[t] * old.error + added)


def gated_delta_rule(
    setting: Setting, q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array | None = None
) -> list[Expected]:
    rule = DeltaRule(setting, q, k, v, g, beta, state)
    y = [rule.dot(rule.q[t], rule.states[t + 1]) for t in range(rule.tokens)]
    return [rule.stacked(y, v), rule.whole(rule.states[-1])]


def gated_delta_rule_backward(
    setting: Setting,
    dy: Array | None,
    dstate: Array | None,
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    state: Array | None = None,
) -> list[Expected]:
    rule = DeltaRule(setting, q, k, v, g, beta, state)
    upstream, carried = rule.columns(np.zeros(v.shape) if dy is None else dy), rule.state(dstate)
    dq, dk, dvs, dg, dbeta = [], [], [], [], []
    for t in reversed(range(rule.tokens)):
        from_y = rule.q[t] * upstream[t]
        gradient = carried + from_y
        decayed, missing = rule.recall(t, rule.states[t])
        ddelta, dv, ddecayed = rule.through_delta(t, gradient)
        dq.append(rule.over_group(rule.states[t + 1] * upstream[t]))
        dk.append(rule.over_group(gradient * (rule.beta[t] * missing) - decayed * dv))
        dvs.append(dv)
        of_columns = rule.dot(ddecayed, decayed) if g.ndim == 3 else ddecayed * decayed
        dg.append(of_columns.sum(_COLUMNS, _OF_PARTS if g.ndim == 3 else _ALONG_A_ROW))
        dbeta.append((ddelta * missing).sum(_COLUMNS, _OF_PARTS))
        carried = rule.carried(t, carried, rule.factor[t] * rule.through_delta(t, carried.with_error(0) + from_y)[2])
    return [
        rule.stacked(dq[::-1], q, rule.wide),
        rule.stacked(dk[::-1], k, rule.wide),
        rule.stacked(dvs[::-1], v),
        rule.stacked(dg[::-1], g, rule.wide),
        rule.stacked(dbeta[::-1], beta, rule.wide),
        rule.whole(carried),
    ]
