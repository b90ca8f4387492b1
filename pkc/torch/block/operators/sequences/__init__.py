"""The operators of audio and other sequences."""

from pkc.torch.block.operators.sequences import ctc, fourier, lstm  # noqa: F401
