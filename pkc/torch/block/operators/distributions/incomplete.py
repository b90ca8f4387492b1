"""The incomplete gamma function, and the slopes of gamma and beta draws by their parameters.

Each is an integral of a density from x to the nearer end of its range, where s is the distance in the logarithm or the
logit. One double-exponential rule with fixed nodes serves every value of the parameters.
"""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.distributions.gamma import digamma, lgamma
from pkc.torch.block.operators.wide import in_float64

_NODES, _SPACING, _FIRST = 100, 1 / 12, -3.6


def _rule(rate: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights along a new first axis, for a function that falls at about this rate."""
    t = torch.arange(_NODES, device=rate.device).double()[:, None] * _SPACING + _FIRST
    crowding = (-t).exp()
    nodes = (t - crowding).exp()
    return nodes / rate, nodes * (crowding + 1.0) * _SPACING / rate


def _gamma_terms(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether it goes down from x; each node's log(t / x); and its weight times its density over that at x."""
    goes_down = x < a + 1.0
    rate = torch.where(goes_down, (a - x).clamp_min(0) + torch.minimum(a, a.sqrt()), x - a + x.sqrt())
    nodes, weights = _rule(rate)
    s = torch.where(goes_down, -nodes, nodes)
    return goes_down, s, (a * s - x * s.expm1()).exp_().mul_(weights)


def _regularised(a: Tensor, x: Tensor, is_lower: bool) -> Any:
    goes_down, _, terms = _gamma_terms(a, x)
    nearer = pkc.sum(terms, 0) * (a * x.log() - x - lgamma(a)).exp()
    y = torch.where(goes_down == is_lower, nearer, 1.0 - nearer)
    is_whole, is_none = (a == 0) | (x == math.inf), (x == 0) | (a == math.inf)
    y.masked_fill_(is_whole, float(is_lower)).masked_fill_(is_none, float(not is_lower))
    return y.masked_fill_((is_whole & is_none) | ~((a >= 0) & (x >= 0)), math.nan)


in_float64("igamma", terms=_NODES)(lambda a, x: _regularised(a, x, True))
in_float64("igammac", terms=_NODES)(lambda a, x: _regularised(a, x, False))


@in_float64("_standard_gamma_grad", terms=_NODES)
def gamma_slope(a: Tensor, x: Tensor) -> Any:
    """How a draw x moves with a, if its probability stays."""
    goes_down, s, terms = _gamma_terms(a, x)
    slope = pkc.sum(terms.mul_(s + (x.log() - digamma(a))), 0) * x
    return torch.where(goes_down, -slope, slope).masked_fill_(x == 0, 0)


@in_float64("_dirichlet_grad", terms=_NODES)
def beta_slope(x: Tensor, a: Tensor, total: Tensor) -> Any:
    """The same for a beta draw, over 1 - x. Going up from x is going down from 1 - x, with the parameters exchanged."""
    goes_down = x < (a + 1.0) / (total + 2.0)
    start = torch.where(goes_down, x, 1.0 - x)
    own, other = torch.where(goes_down, a, total - a), torch.where(goes_down, total - a, a)
    spread = (own * (other + 1.0) / (total + 1.0)).sqrt()
    nodes, weights = _rule((own - total * start).clamp_min(0) + torch.minimum(own, spread))
    of_rest = -(start * (-nodes).expm1()).log1p()  # log((1 - t) / (1 - start))
    terms = (total * of_rest - own * nodes).exp_().mul_(weights)
    logs = torch.where(goes_down, of_rest - nodes, of_rest) + (x.log() - digamma(a) + digamma(total))
    slope = pkc.sum(terms.mul_(logs), 0) * x
    return torch.where(goes_down, -slope, slope).masked_fill_(x == 0, 0)
