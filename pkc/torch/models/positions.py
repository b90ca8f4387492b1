"""Counts a token's position from its sequence's first token, where models would count from the padding's start."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkc.records.record import Function
from pkc.torch.block.changes import Change
from pkc.torch.core.modes import has_values
from pkc.torch.models import adapting, padding
from pkc.torch.models.padding import Padding

_POSITIONS_IN_GENERATE = "_prepare_position_ids_for_generation"


def _parameters(model: Any) -> Any:
    return inspect.signature(type(model).forward).parameters


def is_encoder(model: Any) -> bool:
    """Whether each token sees those after it. Models that can be either, as BERT can, say so in `is_decoder`."""
    if not {"cache", "past_key_values", "state"} & _parameters(model).keys():
        return not type(model).__name__.startswith("OpenAIGPT")  # the one decoder with no cache
    return "encoder_hidden_states" in _parameters(model) and getattr(model.config, "is_decoder", None) is False


def _offset(model: nn.Module) -> int:
    """RoBERTa and its kin count from just after the padding token's number, and a few others from a stored list."""
    for each in model.modules():
        table = getattr(each, "position_embeddings", None)
        if isinstance(table, nn.Embedding) and table.padding_idx is not None:
            return table.padding_idx + 1
        if isinstance(table, nn.Embedding) and isinstance(stored := getattr(each, "position_ids", None), Tensor):
            return int(stored.flatten()[0])
    return 0


def first_position(model: Any) -> int | None:
    """Where the model's own `position_ids` start. None if it takes none, or leaves them to a model inside it."""
    inner = [each for each in model.modules() if each is not model and adapting.is_model(type(each))]
    if "position_ids" not in _parameters(model) or any("position_ids" in _parameters(each) for each in inner):
        return None
    # Nothing is known of another's encoder. `generate` gives any decoder positions from 0.
    if not type(model).forward.__module__.startswith("transformers.") and is_encoder(model):
        return None
    return _offset(model)


def from_mask(own: Padding, given: Tensor | None, first: int) -> Tensor:
    """`given` come from a model that holds this one. They stay, unless they are only places in the padded batch."""
    if given is None:
        return own.positions + first
    if given.shape[-1] != own.length or not has_values(given):
        return given
    shifts = given - torch.arange(own.cached, own.cached + own.length, device=given.device)
    least, most = shifts.aminmax()
    return own.positions.to(given.device) + shifts if least == most >= 0 else given


def _looked_up(original: Function, table: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """BART and its kin take no `position_ids`, and their table gives one row for each place in the padded batch."""
    own = padding.current.get()
    rows = original(table, *arguments, **keywords)
    if own is None or own.has_positions or not own.moves_tokens or rows.shape[-2] != own.length:
        return rows
    return F.embedding(own.positions.to(table.weight.device) + getattr(table, "offset", 0), table.weight)


def _pooled(original: Function, pooler: Any, hidden_states: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """A pooler reads the first place in each row, so each row is turned round until its first token is there."""
    own = padding.current.get()
    if own is not None and own.moves_tokens and hidden_states.shape[:2] == own.mask.shape:
        places = (
            own.is_token.int().argmax(1, keepdim=True) + torch.arange(own.length, device=own.mask.device)
        ) % own.length
        hidden_states = hidden_states.take_along_dim(places[..., None].to(hidden_states.device), 1)
    return original(pooler, hidden_states, *arguments, **keywords)


def _in_generate(original: Function, model: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """`generate` would count from 0, where one pass of this model does not."""
    return original(model, *arguments, **keywords) + _offset(model)


def _is_table_of_positions(kind: type) -> bool:
    if not (issubclass(kind, nn.Embedding) and kind.__name__.endswith("PositionalEmbedding")):
        return False
    return any(adapting.has_parameters(kind.forward, f"self {first}") for first in ("input_ids", "input_ids_shape"))


@adapting.adapts(adapting.MODELING)
def _counting_tokens(module: Any) -> Iterator[Change]:
    kinds = adapting.classes_of(module)
    is_like_roberta = any(hasattr(kind, "create_position_ids_from_inputs_embeds") for kind in kinds)
    for kind in kinds:
        if _is_table_of_positions(kind):
            yield adapting.wrapped(kind, "forward", _looked_up)
        if kind.__name__.endswith("Pooler") and adapting.has_parameters(
            getattr(kind, "forward", None), "self hidden_states"
        ):
            yield adapting.wrapped(kind, "forward", _pooled)
        if is_like_roberta and kind.__name__.endswith("ForCausalLM") and hasattr(kind, _POSITIONS_IN_GENERATE):
            yield adapting.wrapped(kind, _POSITIONS_IN_GENERATE, _in_generate)
