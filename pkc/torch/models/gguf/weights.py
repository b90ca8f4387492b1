"""Reads the tensors into a model, one at a time, and keeps packed those that pkc has a product for."""

import collections
import itertools
import math
from typing import Any

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers.utils import logging

import pkc
from pkc._kernels import _QUANTIZED_BLOCKS
from pkc.torch.models.gguf.layout import Slot
from pkc.torch.models.gguf.metadata import BadFileError
from pkc.torch.models.gguf.reader import StoredTensor
from pkc.torch.patching import quantizing

QUIET_BYTES = 300_000_000  # a smaller file loads too soon for a progress bar
ROWS_AT_ONCE = 4096  # whole panels of the packed layout. Larger pieces leave holes in the heap.


def _stays_packed(slot: Slot) -> bool:
    formats = {each.format.name for each in slot.tensors}
    return slot.can_be_packed and len(formats) == 1 and formats <= _QUANTIZED_BLOCKS.keys()


def _check_expandable(tensor: StoredTensor) -> None:
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[tensor.format][1]), np.uint8), tensor.format)
    except NotImplementedError as error:
        message = f"the tensor {tensor.name} is in {tensor.format.name}, which neither pkc nor gguf can expand"
        raise BadFileError(message) from error


def note_on_expansion(slots: list[Slot]) -> str | None:
    """Says which tensors will grow, and refuses those that cannot be read at all."""
    groups = collections.defaultdict(list)
    for tensor in (each for slot in slots if not _stays_packed(slot) for each in slot.tensors):
        if tensor.format != gguf.GGMLQuantizationType.F32:
            groups[tensor.format.name].append(tensor)
    notes = []
    for name, tensors in groups.items():
        _check_expandable(tensors[0])
        # One name stands for that tensor in any layer.
        kinds = dict.fromkeys(each.name.removesuffix(".weight").split(".", 2)[-1] for each in tensors)
        size = sum(4 * np.prod(each.shape) for each in tensors)
        notes.append(f"{len(tensors)} in {name} ({', '.join(kinds)}), to {size / 1e6:,.1f} MB")
    return f"these tensors cannot stay packed, and are expanded to float32: {'; '.join(notes)}" if notes else None


def _in_halves(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    return rows.reshape(heads, -1, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape) if heads else rows


def _blocks(tensors: list[StoredTensor]) -> NDArray[np.uint8]:
    first = tensors[0]
    if len(tensors) == 1:
        return first.blocks()
    # Each expert's matrices are read straight into their places, which saves a copy of a layer's largest tensors.
    experts, rows, _ = first.shape
    blocks = np.empty((experts, len(tensors), rows, first.row_bytes), np.uint8)
    for number, tensor in enumerate(tensors):
        tensor.read_into(list(blocks[:, number]))
    return blocks.reshape(experts, -1, first.row_bytes)


def _packed_in_pieces(tensor: StoredTensor) -> pkc.QuantizedWeight:
    """An embedding can be most of a small model's file, and so must not be held twice."""
    firsts = range(0, tensor.shape[0], ROWS_AT_ONCE)
    blocks = (torch.from_numpy(tensor.rows(first, ROWS_AT_ONCE).blocks()) for first in firsts)
    pieces = (pkc.QuantizedWeight(each, tensor.format.name) for each in blocks)
    weight = next(pieces)
    step, width = weight._panels.shape
    panels = weight._panels.new_empty(math.ceil(tensor.shape[0] * step / ROWS_AT_ONCE), width)
    for place, piece in zip(panels.split(step), itertools.chain([weight], pieces), strict=True):
        place.copy_(piece._panels)
    weight._panels = panels
    weight.shape = tensor.shape
    return weight


def _packed(slot: Slot) -> pkc.QuantizedWeight:
    tensor = slot.tensors[0]
    if len(tensor.shape) == 2 and tensor.shape[0] > ROWS_AT_ONCE and not slot.paired_heads:
        return _packed_in_pieces(tensor)
    blocks = _in_halves(_blocks(slot.tensors), slot.paired_heads)
    return pkc.QuantizedWeight(torch.from_numpy(blocks), tensor.format.name)


def _expanded(slot: Slot) -> nn.Parameter:
    parts = [gguf.dequantize(each.blocks(), each.format) for each in slot.tensors]
    values = _in_halves(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1), slot.paired_heads)
    return nn.Parameter(torch.from_numpy(values - np.float32(1) if slot.has_one_added else values))


def _fill(slot: Slot, modules: list[nn.Module]) -> None:
    weight = _packed(slot) if _stays_packed(slot) else _expanded(slot)
    for module in modules:
        if isinstance(weight, nn.Parameter):
            vars(weight)["_is_hf_initialized"] = True  # or `init_weights` would draw it again
            setattr(module, slot.name, weight)
        else:
            quantizing.pack(module, slot.name, weight)


def fill(model: Any, slots: list[Slot]) -> None:
    total = sum(slot.nbytes for slot in slots)
    tied = model.get_input_embeddings() if model.config.tie_word_embeddings else None
    options = {"desc": "Loading weights", "unit": "B", "unit_scale": True, "disable": total <= QUIET_BYTES}
    with logging.tqdm(total=total, **options) as progress:
        # A tensor is held twice while it is packed, so the largest come while there is most room.
        for slot in sorted(slots, key=lambda slot: -slot.nbytes):
            _fill(slot, [slot.module, model.lm_head] if slot.module is tied else [slot.module])
            progress.update(slot.nbytes)
    if any(map(_stays_packed, slots)):
        quantizing.finish(model)
