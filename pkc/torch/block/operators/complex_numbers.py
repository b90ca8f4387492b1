"""Complex arithmetic, from real operations on the two parts. Rotary embeddings and spectrograms are written with it."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.block.replacements import Unsupported, for_complex, replaces


def product(a: Tensor, b: Tensor) -> Tensor:
    """Nothing is fused, so that a b has the bits of b a, and a number times its conjugate is real."""
    real = a.real * b.real - a.imag * b.imag
    imaginary = a.real * b.imag + a.imag * b.real
    return torch.complex(real, imaginary)


def scaled_sum(a: Tensor, b: Tensor, alpha: float) -> Tensor:
    """a + alpha b."""
    return torch.complex(a.real.add(b.real, alpha=alpha), a.imag.add(b.imag, alpha=alpha))


def _wide_parts(z: Tensor) -> tuple[Tensor, Tensor]:
    return z.real.double(), z.imag.double()


def quotient(a: Tensor, b: Tensor) -> Tensor:
    """By Smith's formula, which squares nothing."""
    (x, y), (c, d) = _wide_parts(a), _wide_parts(b)
    is_flat = c.abs() >= d.abs()
    larger, smaller = torch.where(is_flat, c, d), torch.where(is_flat, d, c)
    ratio = (smaller / larger).masked_fill_(larger == 0, 0)
    divisor = larger + smaller * ratio
    real = torch.where(is_flat, x + y * ratio, x * ratio + y) / divisor
    imaginary = torch.where(is_flat, y - x * ratio, y * ratio - x) / divisor
    return torch.complex(real, imaginary).to(a.dtype)


def size(z: Tensor) -> Tensor:
    if z.dtype == torch.complex128:
        return z.real.hypot(z.imag)
    # These squares stay within float64's range.
    x, y = _wide_parts(z)
    sizes = x.mul_(x).addcmul_(y, y).sqrt_().float()
    return sizes.masked_fill_(z.isinf(), math.inf) if sizes.isnan().any() else sizes


def direction(z: Tensor) -> Tensor:
    """z / |z|, or 0 for 0. The gradients of `abs` and `polar` have it."""
    parts = torch.view_as_real(z)
    largest = parts.abs().amax(-1, keepdim=True)
    # |z| itself could overflow, or be subnormal.
    scaled = parts / largest
    unit = scaled / pkc.norm(scaled, -1, keepdims=True)
    return torch.complex(*unit.masked_fill_(largest == 0, 0).unbind(-1))


@replaces("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


@replaces("angle", integers=True, complex_too=True)
def angle(z: Tensor) -> Tensor:
    if z.is_complex():
        return z.imag.atan2(z.real)
    x = z if z.is_floating_point() else z.to(torch.get_default_dtype())
    return torch.where(x.isnan(), x, torch.zeros_like(x).masked_fill_(x < 0, math.pi))


def _of_one(name: str) -> Function:
    """For a function that takes and gives complex128."""

    def record(function: Function) -> Function:
        for_complex(name)(lambda z: function(z.to(torch.complex128)).to(z.dtype))
        return function

    return record


@_of_one("exp")
def _exp(z: Tensor) -> Tensor:
    size = z.real.exp()
    return torch.complex(size * z.imag.cos(), torch.where(z.imag == 0, z.imag, size * z.imag.sin()))


@_of_one("log")
def _log(z: Tensor) -> Tensor:
    return torch.complex(size(z).log(), angle(z))


@_of_one("sqrt")
def _sqrt(z: Tensor) -> Tensor:
    """The larger part comes from a sum that cannot cancel."""
    larger = (z.real.abs() * 0.5 + size(z) * 0.5).sqrt()
    smaller = (z.imag.abs() / (larger * 2.0)).masked_fill_(larger == 0, 0)
    is_right = z.real >= 0
    return torch.complex(
        torch.where(is_right, larger, smaller), torch.where(is_right, smaller, larger).copysign(z.imag)
    )


@for_complex("pow")
def power(base: Any, exponent: Any) -> Any:
    if not isinstance(base, Tensor) or not base.is_complex():
        raise Unsupported("for a real base and a complex exponent")
    dtype, z = torch.result_type(base, exponent), base.to(torch.complex128)
    if isinstance(exponent, int | float) and exponent in (-2, -1, 1, 2, 3):
        y = z.clone()
        for _ in range(abs(int(exponent)) - 1):
            y = product(y, z)
        return (y if exponent > 0 else y.reciprocal()).to(dtype)
    exponent = torch.as_tensor(exponent, dtype=torch.complex128, device=z.device)
    y = _exp(product(_log(z), exponent)).masked_fill_((z == 0) & (exponent.real > 0), 0)
    return y.masked_fill_(exponent == 0, 1).to(dtype)


def on_parts(function: Function, *arguments: Any, **keywords: Any) -> Tensor:
    """For a function that is linear in its complex arguments together."""
    if (dtype := keywords.pop("dtype", None)) is not None:
        if not dtype.is_complex:
            raise Unsupported("for a real result of complex numbers")
        arguments = (arguments[0].to(dtype), *arguments[1:])

    def part(name: str) -> Any:
        return function(
            *[getattr(each, name) if isinstance(each, Tensor) and each.is_complex() else each for each in arguments],
            **keywords,
        )

    return torch.complex(part("real"), part("imag"))


def _replace_linear(name: str) -> None:
    for_complex(name)(lambda *arguments, **keywords: on_parts(getattr(torch.ops.aten, name), *arguments, **keywords))


for _name in ("sum", "mean", "unfold_backward", "col2im", "trace", "index_add"):
    _replace_linear(_name)
for _name in ("reflection", "replication"):
    _replace_linear(f"{_name}_pad1d_backward")


@for_complex("linalg_vector_norm")
def norm(z: Tensor, *options: Any, dtype: torch.dtype | None = None) -> Any:
    """The `out=` form passes its result's type, which is real."""
    return torch.linalg.vector_norm(size(z.to(torch.promote_types(z.dtype, dtype or z.dtype))), *options)


@for_complex("mm", "bmm", "dot")
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """Four real products."""
    x, y, c, d = (each.resolve_neg() for each in (a.real, a.imag, b.real, b.imag))
    return torch.complex(pkc.matmul(x, c) - pkc.matmul(y, d), pkc.matmul(x, d) + pkc.matmul(y, c))


for_complex("vdot")(lambda a, b: matrix_product(a.conj(), b))


@for_complex("addmm", "baddbmm", "addmv")
def added_product(start: Tensor, a: Tensor, b: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    scaled = matrix_product(a, b) if alpha == 1 else matrix_product(a, b) * alpha
    return scaled if beta == 0 else scaled.add_(start, alpha=beta)
