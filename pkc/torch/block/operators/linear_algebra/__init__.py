"""Factorisations of real matrices, in float64. The steps that a matrix takes depend on no other in its batch."""

from pkc.torch.block.operators.linear_algebra import exponential, householder, jacobi, lu, triangular  # noqa: F401
