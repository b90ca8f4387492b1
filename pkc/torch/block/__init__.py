"""`reproducible`, and how it puts kernels in PyTorch's dispatcher."""
