"""Factorisations and solves inside the block."""

import math

import pytest
import torch
from accuracy import assert_accurate
from draws import some_of
from torch import linalg
from torch.utils._pytree import tree_leaves

import pkc.torch as pt


def positive(a):
    return a.tril(-1) + a.tril(-1).mT + torch.diag_embed(a.diagonal(0, -2, -1).abs() + 9)


def without_signs(vectors):
    return vectors * vectors[..., :1, :].sign()


# Each takes matrices of 6 x 6.
CALLS = {
    "qr": lambda a: (linalg.qr(a[..., :4]), linalg.qr(a[..., :3, :]), linalg.qr(a.detach()[..., :2], "complete")),
    "householder": lambda a: (
        linalg.householder_product(*torch.geqrf(a.detach())),
        torch.ormqr(a / 3, a[..., 0] / 3, a, False),
    ),
    "cholesky": lambda a: (linalg.cholesky(positive(a)), linalg.cholesky(positive(a), upper=True)),
    "its solves": lambda a: (torch.cholesky_solve(a, positive(a).tril()), torch.cholesky_inverse(positive(a).tril())),
    "lu": lambda a: (linalg.lu(a[..., :4]), linalg.lu_factor(a)),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(positive(a).flip(-1)), a, left=False),
    "solve": lambda a: (linalg.solve(positive(a).flip(-1), a[..., :2]), linalg.solve(positive(a), a[..., 0])),
    "triangular": lambda a: linalg.solve_triangular(positive(a), a, upper=True, left=False),
    "inverse": lambda a: linalg.inv(positive(a).flip(-2)),
    "determinants": lambda a: (linalg.det(positive(a).flip(-1)), linalg.slogdet(positive(a).roll(1, -1).mT)),
    "eigh": lambda a: ((found := linalg.eigh(positive(a)))[0], without_signs(found[1])),
    "svd": lambda a: ((found := linalg.svd(a[..., :4], False))[1], without_signs(found[0]), without_signs(found[2].mT)),
    "pinv": lambda a: (linalg.pinv(a[..., :3]), linalg.lstsq(a[..., :3], a[..., 4:]).solution),
    "exponential": lambda a: linalg.matrix_exp(a),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_is_near_float64_and_ignores_the_batch(name):
    a = torch.randn(3, 6, 6)
    assert_accurate(CALLS[name], a, roundings=10, gradient_roundings=200)
    a[0] = torch.eye(6) * 1e-3  # which takes fewer steps than the others
    with pt.reproducible():
        together = tree_leaves(CALLS[name](a))
        for row in (0, 2):
            assert all(map(torch.equal, tree_leaves(CALLS[name](a[row])), [each[row] for each in together]))


def hard_matrices():
    low_rank = torch.randn(21, 3, dtype=torch.float64) @ torch.randn(3, 13, dtype=torch.float64)
    graded = torch.randn(9, 9, dtype=torch.float64) * 10.0 ** -torch.arange(0, 45, 5.0)
    return [
        low_rank,
        low_rank.T * 1e300,
        graded,
        low_rank * 1e-300,
        low_rank * 0,
        torch.ones(8, 8).double(),
        torch.randn(40, 40).double(),
    ]


def assert_small(error, size):
    assert (error / size).abs().max() <= 2.0**-50 * max(error.shape)


@pytest.mark.parametrize("number", some_of(range(7)))
def test_factors_are_orthogonal_and_give_the_matrix_back(number):
    a = hard_matrices()[number]
    symmetric = (a[: min(a.shape), : min(a.shape)] + a[: min(a.shape), : min(a.shape)].T) / 2
    with pt.reproducible():
        (q, r), (u, s, vh), (values, vectors) = linalg.qr(a), linalg.svd(a), linalg.eigh(symmetric)
    size = s[0] + 5e-324
    for each in (q, u, vh, vectors):
        assert_small(each.T @ each - torch.eye(each.shape[1]), 1)
    assert_small(q @ r - a, size)
    assert_small(u[:, : len(s)] * s @ vh[: len(s)] - a, size)
    assert_small(vectors * values @ vectors.T - symmetric, size)
    assert (s.diff() <= 0).all() and (values.diff() >= 0).all()
    for each in (vh.T, vectors):
        assert (each.gather(0, each.abs().argmax(0, True)) > 0).all()


@pt.reproducible()
def test_failures_are_reported_as_in_pytorch():
    ones = torch.ones(3, 3)
    for call in (linalg.cholesky, linalg.inv, lambda a: linalg.solve(a, a), lambda a: linalg.svd(a * math.nan)):
        with pytest.raises(linalg.LinAlgError):
            call(ones)
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(ones, ones, driver="gels")
    assert linalg.cholesky_ex(ones).info == 2 and linalg.lu_factor_ex(ones).info == 2 and linalg.det(ones) == 0
    assert linalg.eigvalsh(ones * math.inf).isnan().all()
