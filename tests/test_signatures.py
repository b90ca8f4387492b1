"""A signature is written in the function and its stub, and the loss's options in several functions."""

import ast
import inspect

import torch
import write_stubs

import pkc
import pkc.torch
from pkc.contracts import CONTRACTS, function_of
from pkc.torch.ops.losses.options import options_for

KERNELS = {f.__name__: f for name in {*pkc.__all__, *CONTRACTS} if inspect.isroutine(f := function_of(name))}
LOSS_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(pkc.cross_entropy).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name not in ("backend", "_statistics")
}


def described(function, without=()):
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in parameters if each.name not in without]


def test_the_stubs_are_what_their_script_writes():
    for path, text in write_stubs.stubs().items():
        assert ast.dump(ast.parse(path.read_text())) == ast.dump(ast.parse(text)), path


def test_every_public_function_has_its_types():
    for name, function in KERNELS.items():
        wanted = {*inspect.signature(function).parameters, "return"}
        assert name.startswith("_") or function.__annotations__.keys() == wanted, name


def test_every_loss_has_the_same_defaults():
    layer = [getattr(pkc.torch, name) for name in pkc.torch.__all__]
    errors = (pkc.torch.StockCodeWarning, pkc.torch.NotReproducibleError)
    functions = [each for each in (*KERNELS.values(), *layer, options_for) if each not in errors]
    losses = [each for each in functions if "ignore_index" in inspect.signature(each).parameters]
    assert len(losses) >= 9
    for function in losses:
        for name, _, default in described(function):
            if name in LOSS_DEFAULTS and default is not inspect.Parameter.empty:
                assert default == LOSS_DEFAULTS[name], f"{name} of {function.__name__}"


def test_the_modules_and_the_optimizer_show_pytorchs_parameters():
    for name in pkc.torch.__all__:
        stock = getattr(torch.nn, name, getattr(torch.optim, name, None))
        if inspect.isclass(stock):
            assert described(getattr(pkc.torch, name), without=("z_loss", "softcap")) == described(stock), name
