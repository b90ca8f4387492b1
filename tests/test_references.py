"""The bounds on fresh inputs, and the checks' own soundness. The backends' equal bits are tested elsewhere."""

import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from draws import some_of

import pkc
from pkc import contracts
from pkc.contracts import CONTRACTS, FORMATS, Runner, exhaustive, precise, stored, tester
from pkc.contracts.model import Case, Maths

LONG_DOUBLE = Maths(lambda values: np.asarray(values, np.longdouble))


def failures(op, type, cases, maths=None):
    run = Runner("auto", FORMATS[type])
    outcome = tester.Outcome(op, type, run.backend)
    with np.errstate(all="ignore"):
        for number, case in enumerate(cases):
            targets = tester.targets_of(op, case, run.format, maths)
            tester.compare(outcome, run.results(op, **case.arguments), targets, f"case {number}")
    return outcome.failures


def test_every_op_has_a_contract():
    ops = {
        name
        for name in [*pkc.__all__, "sum", "pow"]
        if inspect.isroutine(function := getattr(pkc, name)) and "backend" in inspect.signature(function).parameters
    }
    assert ops - set(CONTRACTS) == {
        "loss_shard",
        "logprob_shard",
        "merge_leaders",
    }  # test_shards.py ties these to the others


def test_every_op_in_the_list_of_ops_has_a_contract():
    listed = re.findall(r"(?m)^(?!shards)\w+ +(\w+)", (Path(__file__).parents[1] / "src/core/op_list.txt").read_text())
    assert set(listed) == set(CONTRACTS)


@pytest.mark.parametrize("op", CONTRACTS)
def test_float32_on_other_seeds(op):
    assert not failures(
        op,
        "float32",
        [case for seed in (1, 2, 3) for case in contracts.cases(op, "float32", seed) if case.size < 10**4],
    )


@pytest.mark.parametrize("op", CONTRACTS)
def test_float64_against_mpmath(op):
    assert not failures(
        op, "float64", [case for case in contracts.cases(op, "float64", 1) if case.size < 300], precise.MPMATH
    )


@pytest.mark.needs_long_double
@pytest.mark.parametrize("op", CONTRACTS)
def test_large_float64_cases_against_long_double(op):
    assert not failures(op, "float64", contracts.cases(op, "float64"), LONG_DOUBLE)


@pytest.mark.parametrize("width", [2, 3, 5, 10, 100])
@pytest.mark.parametrize("scale", [0.1, 1, 3, 10])
def test_many_random_rows(width, scale):
    random = np.random.default_rng(width)
    x = FORMATS["float32"].round(random.standard_normal((300_000 // width, width)) * scale)
    assert not failures("log_softmax", "float32", [Case({"x": x}, True)])
    arguments = {
        "logits": x,
        "targets": random.integers(width, size=len(x)),
        "weight": FORMATS["float32"].round(random.random(width)),
    }
    assert not failures("cross_entropy_backward", "float32", [Case(arguments | {"dloss": 3.0}, True)])


@pytest.mark.needs_all_draws
def test_stored_float64_values_are_mpmaths():
    fresh = precise.float64_values()
    assert fresh.keys() == stored.float64_values().keys()
    for key, values in fresh.items():
        np.testing.assert_array_equal(stored.float64_values()[key], values, err_msg=key)


@pytest.mark.parametrize("op", some_of(exhaustive.FUNCTIONS))
def test_hardest_blocks_of_the_sweep(op):
    hardest = {"sigmoid": -16.6, "silu": -16.6, "gelu": -1.3, "sin": 1e5, "cos": 7.7e28}.get(op, 1e-40)
    blocks = [int(np.float32(x).view(np.uint32)) // exhaustive.BLOCK for x in (hardest, -100, 0.76, np.inf)]
    sweep = exhaustive.sweep(op, pkc.backends(), blocks)
    assert not sweep.failures
    assert sweep.bound / 5 < sweep.worst_error <= sweep.bound


@pytest.mark.parametrize("type", FORMATS)
@pytest.mark.parametrize("spoil", [lambda y, ulp: y + 4 * ulp, lambda y, ulp: y * np.nan, lambda y, ulp: y + np.inf])
def test_the_tester_notices_a_wrong_result(type, spoil):
    format = FORMATS[type]

    def fetch(result):
        values = contracts.formats.decode(result)
        return format.encode(spoil(values, format.ulp(values)))

    (outcome,) = tester.check("sigmoid", [dataclasses.replace(Runner("scalar", format), fetch=fetch)])
    for sign in ("ULP off", "not true", "hash"):
        assert any(sign in failure.what for failure in outcome.failures), sign
