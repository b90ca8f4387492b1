"""The exponential of a matrix, as the repeated square of a Taylor series."""

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.linear_algebra.matrices import diagonal, identity, wide
from pkc.torch.block.replacements import converted, replaces

_TERMS = 18  # for a norm below 1


@replaces("linalg_matrix_exp")
def exponential(a: Tensor) -> Tensor:
    if not a.numel():
        return a.clone()
    matrix = wide(a)
    norms = matrix.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = norms.nan_to_num(0, 0).frexp().exponent.clamp_min(0)
    matrix *= pkc.pow(0.5, halvings.double())
    result = identity(a, *a.shape[-2:])
    for term in range(_TERMS, 0, -1):
        result = pkc.matmul(matrix, result).div_(float(term))
        diagonal(result).add_(1.0)
    for step in range(int(halvings.max())):
        result = torch.where(step < halvings, pkc.matmul(result, result), result)
    return converted(result, a.dtype)
