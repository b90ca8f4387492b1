"""QR by Householder's reflections, with LAPACK's signs. The steps work on transposes, whose rows are the columns."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.linear_algebra.matrices import identity, wide
from pkc.torch.block.replacements import replaces


def _reflect(columns: Tensor, tail: Tensor, tau: Tensor) -> None:
    """Each becomes (1 - tau v v') times itself, where v is 1 and then the tail."""
    v = torch.nn.functional.pad(tail, (1, 0), value=1)[..., None, :]
    columns.addcmul_(pkc.matmul(columns, v.mT).mul_(tau[..., None, None]), v, value=-1)


def reflectors(a: Tensor) -> tuple[Tensor, Tensor]:
    """In float64: R with each reflection's tail below its diagonal, and their taus."""
    columns = wide(a.mT)
    taus = columns.new_empty(*a.shape[:-2], min(a.shape[-2:]))
    for j in range(taus.shape[-1]):
        head, tail = columns[..., j, j], columns[..., j, j + 1 :]
        # Subnormal numbers have too few digits for a reflection to be orthogonal.
        lift = torch.ones_like(head).masked_fill_(columns[..., j, j:].abs().amax(-1) < 2.0**-900, 2.0**200)
        columns[..., j, j:] *= lift[..., None]
        is_done = (tail == 0).all(-1)
        image = torch.where(is_done, head, -pkc.norm(columns[..., j, j:], -1).copysign(head))
        taus[..., j] = ((image - head) / image).masked_fill_(is_done, 0)
        tail /= (head - image).masked_fill_(is_done, 1)[..., None]
        head.copy_(image / lift)
        _reflect(columns[..., j + 1 :, j:], tail, taus[..., j])
    return columns.mT, taus


def orthogonal_factor(packed: Tensor, taus: Tensor, count: int) -> Tensor:
    """Its first columns."""
    columns = identity(packed, count, packed.shape[-2])
    for j in reversed(range(taus.shape[-1])):
        _reflect(columns[..., j:, j:], packed[..., j + 1 :, j], taus[..., j])
    return columns.mT


@replaces("geqrf")
def packed_qr(a: Tensor) -> Any:
    return tuple(each.to(a.dtype) for each in reflectors(a))


@replaces("linalg_householder_product")
def householder_product(packed: Tensor, taus: Tensor) -> Tensor:
    return orthogonal_factor(packed.double(), taus.double(), packed.shape[-1]).to(packed.dtype)


@replaces("ormqr")
def times_orthogonal_factor(packed: Tensor, taus: Tensor, c: Tensor, left: bool = True, transpose: bool = False) -> Any:
    columns = wide(c.mT if left else c)
    for j in range(taus.shape[-1])[:: 1 if left == transpose else -1]:
        _reflect(columns[..., j:], packed[..., j + 1 :, j].double(), taus[..., j].double())
    return (columns.mT if left else columns).to(c.dtype)


@replaces("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    packed, taus = reflectors(a)
    count = a.shape[-2] if mode == "complete" else taus.shape[-1]
    q = a.new_empty(0) if mode == "r" else orthogonal_factor(packed, taus, count).to(a.dtype)
    return q, packed[..., :count, :].triu().to(a.dtype)
