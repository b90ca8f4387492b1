"""Stands before the forward pass of every transformers model, to do what its bits need."""

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Iterator
from typing import Any

from pkc.records.record import Function
from pkc.torch.block import changes
from pkc.torch.block.changes import Change
from pkc.torch.core import private_api
from pkc.torch.core.modes import is_exporting
from pkc.torch.models import adapting, padding, positions, rotary_scaling
from pkc.torch.models.architectures.limits import Limits
from pkc.torch.models.constants import Constants


class _Known:
    """What is learnt of a model when the block first meets it."""

    def __init__(self, model: Any) -> None:
        self.constants = Constants(model)
        self.first_position = positions.first_position(model)
        self.closes_gaps = not positions.is_encoder(model)
        self.limits = Limits(model)
        rotary_scaling.watch(model)


_known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()
_watched: weakref.WeakSet[Function] = weakref.WeakSet()


def _known_of(model: Any) -> _Known:
    if model not in _known:
        adapting.adapt_waiting()
        _known[model] = _Known(model)
    return _known[model]


@functools.lru_cache(256)
def _positional_names(function: Function) -> list[str]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def _enter(
    forward: Function, model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Checks a call. It returns the token of its padding, and the arguments that the model should get."""
    names = _positional_names(forward)
    known = _known_of(vars(model).get("_pkc_model", model))  # a fused head's pass runs on a view of the model
    known.constants.renew()
    named = dict(zip(names, arguments, strict=False)) | keywords
    own = padding.of_call(named, known.closes_gaps)
    known.limits.check(own, named)
    if own is not None and known.first_position is not None and not own.has_positions and own.moves_tokens:
        position_ids = positions.from_mask(own, named.get("position_ids"), known.first_position)
        own = dataclasses.replace(own, has_positions=True)
        if "position_ids" in names[: len(arguments)]:
            place = names.index("position_ids")
            arguments = (*arguments[:place], position_ids, *arguments[place + 1 :])
        else:
            keywords = keywords | {"position_ids": position_ids}
    return padding.current.set(own), arguments, keywords


def _run(
    enter: Function,
    original: Function,
    forward: Function,
    model: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    """Under `torch.compile`, a graph ends here, and the model's forward pass starts another."""
    if is_exporting():  # an exported graph runs without pkc
        return original(model, *arguments, **keywords)
    token, arguments, keywords = enter(forward, model, arguments, keywords)
    try:
        return original(model, *arguments, **keywords)
    finally:
        padding.current.reset(token)


def _forward(enter: Function, original: Function, model: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return _run(enter, original, original, model, arguments, keywords)


def _call(enter: Function, original: Function, model: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """For a user's own class, and for a `forward` that was bound before the block, as Accelerate's hooks are."""
    forward = type(model).forward
    if forward in _watched and "forward" not in vars(model):
        return original(model, *arguments, **keywords)
    return _run(enter, original, forward, model, arguments, keywords)


@adapting.adapts(r"transformers\.modeling_utils")
def _before_each_call(module: Any) -> Iterator[Change]:
    yield Change(lambda unused: _known.clear(), None, None)
    for function in (_run, _forward, _call):
        private_api.skip_code(function.__code__)  # as a frame of its own, it would be compiled for every model
    if hasattr(module, "PreTrainedModel"):
        yield changes.wrapped(module.PreTrainedModel, "__call__", functools.partial(_call, adapting.uncompiled(_enter)))


@adapting.adapts(adapting.MODELING)
def _before_each_forward(module: Any) -> Iterator[Change]:
    """PEFT and sentence-transformers call `forward` itself."""
    before_forward = functools.partial(_forward, adapting.uncompiled(_enter))
    for kind in adapting.classes_of(module):
        if adapting.is_model(kind) and "forward" in vars(kind):
            change = changes.wrapped(kind, "forward", before_forward)
            _watched.add(change.inside)
            yield change
