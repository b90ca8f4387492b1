"""Complex arithmetic, from real operations on the two parts. Rotary embeddings are written with it."""

import torch
from torch import Tensor

import pkc
from pkc.torch.block.replacements import replaces


def product(a: Tensor, b: Tensor) -> Tensor:
    """Nothing is fused, so that a b has the bits of b a, and a number times its conjugate is real."""
    real = a.real * b.real - a.imag * b.imag
    imaginary = a.real * b.imag + a.imag * b.real
    return torch.complex(real, imaginary)


def scaled_sum(a: Tensor, b: Tensor, alpha: float) -> Tensor:
    """a + alpha b."""
    return torch.complex(a.real.add(b.real, alpha=alpha), a.imag.add(b.imag, alpha=alpha))


def direction(z: Tensor) -> Tensor:
    """z / |z|, or 0 for 0. The gradient of `polar` has it."""
    parts = torch.view_as_real(z)
    largest = parts.abs().amax(-1, keepdim=True)
    # |z| itself could overflow, or be subnormal.
    scaled = parts / largest
    unit = scaled / pkc.norm(scaled, -1, keepdims=True)
    return torch.complex(*unit.masked_fill_(largest == 0, 0).unbind(-1))


@replaces("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())
