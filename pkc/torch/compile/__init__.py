"""Records the block's kernels as programs, and runs the graphs of `torch.compile` with them."""
