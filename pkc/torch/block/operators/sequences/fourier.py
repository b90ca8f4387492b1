"""Fourier transforms of any length, in float64, as Stockham's passes. Each pass is a product with a small transform.

An array here is (2, length, rows): the real parts and then the imaginary ones, with the rows side by side.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pkc
from pkc.torch.block.replacements import converted, replaces

_RADIX = 32  # the longest small transform, but for primes
_LARGEST_PRIME = 128  # beyond which Bluestein's convolution is faster
_CHUNK = {"cpu": 1 << 15, "cuda": 1 << 24}  # numbers at a time: on a CPU, the passes' arrays stay in the cache
_LONGEST_KEPT = 1 << 16  # of the transforms whose constants are remembered


def _roots(numerators: Any, length: int) -> tuple[Any, Any]:
    """The parts of exp(-2 pi i numerator / length). Whole quarter turns are taken off exactly."""
    quarters = (8 * (numerators % length) + length) // (2 * length)
    angles = (4 * (numerators % length) - quarters * length) / length * (math.pi / 2)
    cos, sin = pkc.cos(angles), pkc.sin(angles)
    return np.choose(quarters % 4, [cos, -sin, -cos, sin]), np.choose(quarters % 4, [-sin, -cos, sin, cos])


def _radices(length: int) -> list[int] | None:
    radices: list[int] = []
    for prime in range(2, _LARGEST_PRIME):
        while length % prime == 0:
            length //= prime
            if radices and radices[-1] * prime <= _RADIX:
                radices[-1] *= prime
            else:
                radices.append(prime)
    return radices if length == 1 else None


def _passes(length: int) -> list[tuple[Any, ...]] | None:
    """For each: the small transform as a real matrix, and the parts of the factors that follow it."""
    if (radices := _radices(length)) is None:
        return None
    passes = []
    for radix in radices:
        steps = np.arange(radix)[:, None]
        real, imaginary = _roots(steps * steps.T, radix)
        twiddles = _roots(steps * np.arange(length // radix), length)
        passes.append((np.block([[real, -imaginary], [imaginary, real]]), *(each[..., None] for each in twiddles)))
        length //= radix
    return passes


_remembered_passes = functools.lru_cache(16)(_passes)


def _times(z: Tensor, real: Tensor, imaginary: Tensor, out: Tensor) -> Tensor:
    torch.addcmul(z[0] * real, z[1], imaginary, value=-1, out=out[0])
    torch.addcmul(z[0] * imaginary, z[1], real, out=out[1])
    return out


class _Transform:
    """The forward transform of one length."""

    def __init__(self, length: int, device: torch.device) -> None:
        passes = (_remembered_passes if length <= _LONGEST_KEPT else _passes)(length)
        self.passes = [[torch.from_numpy(each).to(device) for each in arrays] for arrays in passes or ()]
        self.longer = None if passes is not None else _Transform(1 << (2 * length - 2).bit_length(), device)
        self.length = length
        if self.longer:
            self.chirp = torch.from_numpy(np.stack(_roots(np.arange(length) ** 2, 2 * length))).to(device)[..., None]
            kernel = self.chirp.new_zeros(2, self.longer.length, 1)
            kernel[:, :length] = self.chirp
            kernel[:, 1 - length :] = self.chirp[:, 1:].flip(1)
            kernel[1].neg_()
            self.spectrum = self.longer(kernel).div_(self.longer.length)

    def __call__(self, z: Tensor) -> Tensor:
        if self.longer:
            return self._as_convolution(z, self.longer)
        shape = z.shape
        for matrix, real, imaginary in self.passes:
            radix, left = real.shape[:2]
            z = pkc.matmul(matrix, z.reshape(2 * radix, -1)).view(2, radix, left, -1)
            if left > 1:
                # The digit that this pass found goes above those of the passes before it.
                z = _times(z, real, imaginary, z.new_empty(2, left, radix, z.shape[3]).transpose(1, 2)).transpose(1, 2)
        return z.reshape(shape)

    def _as_convolution(self, z: Tensor, longer: "_Transform") -> Tensor:
        """Exchanging the two parts turns a transform into its inverse."""
        padded = z.new_zeros(2, longer.length, z.shape[2])
        _times(z, self.chirp[0], self.chirp[1], padded[:, : self.length])
        product = _times(longer(padded), self.spectrum[0], self.spectrum[1], padded)
        convolved = longer(product.flip(0))[:, : self.length].flip(0)
        return _times(convolved, self.chirp[0], self.chirp[1], torch.empty_like(convolved))


def _along(x: Tensor, axis: int, length: int, kept: int, scale: float, forward: bool, dtype: torch.dtype) -> Tensor:
    """The first `kept` results, or for a real type their real parts. A short x is half of a real signal's spectrum."""
    moved = x.movedim(axis, -1)
    rows = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])
    result = rows.new_empty(len(rows), kept, dtype=dtype)
    transform = _Transform(length, x.device)
    real, imaginary = (0, 1) if forward else (1, 0)
    real_bins = slice(None, None, length if length % 2 else length // 2)
    count = max(_CHUNK[x.device.type] // length, 1)
    for part, out in zip(rows.split(count), result.split(count), strict=True) if result.numel() else ():
        z = part.new_empty(2, length, len(part), dtype=torch.float64)
        given = part.shape[1]
        z[real, :given] = part.real.T
        z[imaginary, :given] = part.imag.T if part.is_complex() else 0
        if not dtype.is_complex:  # a real signal's spectrum has no such parts
            z[imaginary, real_bins] = 0
        if given < length:
            z[:, given:] = z[:, 1 : length - given + 1].flip(1)
            z[imaginary, given:].neg_()
        z = transform(z)[:, :kept]
        if not part.is_complex():  # these are real, and their angles must not turn on a rounding
            z[imaginary, real_bins] = 0
        if scale != 1:
            z.mul_(scale)
        out.real.copy_(converted(z[real], out.real.dtype).T)
        if dtype.is_complex:
            out.imag.copy_(z[imaginary].T)
    return result.view(*moved.shape[:-1], kept).movedim(-1, axis)


def _scale(lengths: list[int], normalization: int) -> float:
    return (1.0, 1 / math.sqrt(math.prod(lengths)), 1 / math.prod(lengths))[normalization]


def _along_each(x: Tensor, axes: list[int], scale: float, forward: bool, dtype: torch.dtype) -> Tensor:
    """Only the last is scaled and rounded."""
    for left, axis in zip(range(len(axes) - 1, -1, -1), axes, strict=True):
        length = x.shape[axis]
        x = _along(x, axis, length, length, 1 if left else scale, forward, torch.complex128 if left else dtype)
    return x


@replaces("_fft_c2c", complex_too=True)
def of_complex(x: Tensor, axes: list[int], normalization: int, forward: bool) -> Tensor:
    scale = _scale([x.shape[axis] for axis in axes], normalization)
    return _along_each(x, axes, scale, forward, x.dtype) if axes else x.clone()


@replaces("_fft_r2c")
def of_real(x: Tensor, axes: list[int], normalization: int, onesided: bool) -> Tensor:
    *others, last = axes
    length, dtype = x.shape[last], x.dtype.to_complex()
    kept = length // 2 + 1 if onesided else length
    scale = _scale([x.shape[axis] for axis in axes], normalization)
    first = _along(x, last, length, kept, scale, True, torch.complex128 if others else dtype)
    return _along_each(first, others, 1, True, dtype)


@replaces("_fft_c2r", complex_too=True)
def to_real(x: Tensor, axes: list[int], normalization: int, length: int) -> Tensor:
    *others, last = axes
    scale = _scale([*(x.shape[axis] for axis in others), length], normalization)
    half = _along_each(x.narrow(last, 0, length // 2 + 1), others, 1, False, torch.complex128)
    return _along(half, last, length, length, scale, False, x.dtype.to_real())


@replaces("kaiser_window", integers=True)
def kaiser_window(length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    span = max(length - (not periodic), 1)
    numbers = torch.arange(length, device=options.get("device")).double()
    sizes = (numbers * (span - numbers)).sqrt() * (2 * beta / span) if length > 1 else numbers + beta
    window = sizes.i0() / sizes.new_full((), beta).i0()
    return converted(window, options.get("dtype") or torch.get_default_dtype())
