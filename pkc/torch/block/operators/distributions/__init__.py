"""The functions and the draws that torch.distributions is written in."""

from pkc.torch.block.operators.distributions import draws, gamma, incomplete, tails, trigonometry  # noqa: F401
