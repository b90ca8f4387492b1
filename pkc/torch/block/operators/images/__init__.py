"""The operators on arrays of (batch, channels, *space)."""

from pkc.torch.block.operators.images import convolution, grid_sample, norms, pooling, resizing  # noqa: F401
