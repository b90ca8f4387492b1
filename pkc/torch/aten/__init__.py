"""What `reproducible` puts in the place of PyTorch's own kernels. Importing a module here records its replacements."""

from pkc.torch.aten import (  # noqa: F401
    arithmetic,
    convolution,
    decomposed,
    fills,
    functions,
    indexing,
    layers,
    optimizers,
    products,
    reductions,
)
