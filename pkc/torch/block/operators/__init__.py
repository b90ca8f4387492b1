"""What `reproducible` puts in the place of PyTorch's own kernels. Importing a module here records its replacements."""

from pkc.torch.block.operators import (  # noqa: F401
    activations,
    arithmetic,
    complex_numbers,
    conversions,
    decomposed,
    distributions,
    fills,
    functions,
    gradients,
    images,
    indexing,
    layers,
    linear_algebra,
    losses,
    optimizers,
    products,
    reductions,
    retrieval,
    sequences,
)
