"""What `reproducible` puts in the place of PyTorch's own kernels. Importing a module here records its replacements."""

from pkc.torch.block.operators import (  # noqa: F401
    arithmetic,
    complex_numbers,
    conversions,
    convolution,
    decomposed,
    fills,
    functions,
    gradients,
    indexing,
    layers,
    norms,
    optimizers,
    products,
    reductions,
    resizing,
)
