"""Runs a transformers model on one flat row of tokens from many sequences, with its cache in pages."""

import collections
import mmap
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from pkc import _kernels
from pkc.llm import layers
from pkc.llm.block import Block
from pkc.llm.steps import MOST_RUNNING, MOST_STEP_TOKENS, PAGE_TOKENS, Logits, Piece, pages_for
from pkc.records.record import Function
from pkc.torch.block.changes import outside_the_block
from pkc.torch.compile.recorded import Recorded
from pkc.torch.patching import rotary
from pkc.torch.patching.packed_modules import packed_tensors_of
from pkc.torch.patching.subclasses import subclass

FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma2", "gemma3_text", "phi3")
EAGER_STEPS = 3  # of one size, before it is recorded. The least and the greatest size repay that at once.
_ATTENTION = "pkc_paged"
_NO_WINDOW = 2**62
_HEAD_WORDS, _PIECE_WORDS = 5, 4  # of a plan, which src/cpu/llm/calls.h describes
_SYSTEM_PAGE = 4096


def _attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, step: "PagedRunner", **options: Any) -> Any:
    window, cap = options.get("sliding_window") or _NO_WINDOW, options.get("softcap") or 0
    cache = step.caches[module.layer_idx]
    return _kernels._paged_attention(
        q, k, v, cache, step.plan, options["scaling"], window, step.is_written_out, cap
    ), None


transformers.AttentionInterface.register(_ATTENTION, _attend)


def _head_width(model: Any) -> int:
    return int(model.model.layers[0].self_attn.head_dim)


def suits(model: Any) -> bool:
    """Whether the kernels of pages and panels have this model's bits."""
    if model.config.model_type not in FAMILIES:
        return False
    # Written out as a product, wider heads would be summed in an order that follows their values.
    if model.config._attn_implementation != "sdpa" and _head_width(model) > 256:
        return False
    return not layers.has_probabilities(model)


class PagedRunner:
    """It takes the model apart."""

    has_pages = True

    def __init__(self, model: Any, context: int, block: Block) -> None:
        config = model.config
        self._block = block
        self.vocabulary = config.vocab_size
        self.is_written_out = config._attn_implementation != "sdpa"
        self._logit_cap = config.final_logit_softcapping if config.model_type.startswith("gemma") else None
        head_values = 2 * PAGE_TOKENS * PAGE_TOKENS * pages_for(_head_width(model))
        self._page_shape = config.num_hidden_layers, config.num_key_value_heads, head_values
        # With an odd stride, one head's pages spread over all the sets of the processor's caches.
        self._page_bytes = (-(-4 * int(np.prod(self._page_shape)) // _SYSTEM_PAGE) | 1) * _SYSTEM_PAGE
        self.token_bytes = self._page_bytes // PAGE_TOKENS
        self._words = np.zeros(_HEAD_WORDS + MOST_RUNNING * (_PIECE_WORDS + pages_for(context)), np.int64)
        self.plan = torch.from_numpy(self._words)
        self.caches: tuple[Tensor, ...] = ()

        self._head = layers.Projection([model.lm_head.weight], model.lm_head.bias, None)
        del model.lm_head
        self._body = model.model
        for layer in self._body.layers:
            layers.replace_layers(
                layer, self.plan[:2], self.plan[2:4] if layer is self._body.layers[-1] else self.plan[:2]
            )
            layer.self_attn.__class__ = subclass(rotary.methods, layer.self_attn.__class__)
            _kernels._release_free_memory()  # that of the weights which it has packed anew
        # Within the context every kind of scaling keeps its first frequencies, so none need read the positions.
        kinds = self._body.rotary_emb.rope_type
        self._body.rotary_emb.rope_type = dict.fromkeys(kinds, "default") if isinstance(kinds, dict) else "default"
        config._attn_implementation = _ATTENTION

        self.modules: list[Any] = [self._body, self._head]
        projections = [each for each in (self._head, *self._body.modules()) if isinstance(each, layers.Projection)]
        self.weight_bytes = sum(each.panels.nbytes for each in projections)
        self._programs: dict[int, Function] = {}
        self._eager_steps: collections.Counter[int] = collections.Counter()

    def allocate(self, pages: int) -> None:
        """The system supplies a page's memory when it is first written."""
        memory = torch.frombuffer(mmap.mmap(-1, pages * self._page_bytes, mmap.MAP_PRIVATE), dtype=torch.float32)
        _kernels._expect_large_array(memory)
        in_use = memory.view(pages, -1)[:, : np.prod(self._page_shape)]
        self.caches = in_use.unflatten(1, self._page_shape).unbind(1)
        packed = [each.packed._panels for each in packed_tensors_of(self._body.embed_tokens).values()]
        # A program must get every tensor that it reads.
        self._inputs = (memory, self.plan, *packed, *self._body.parameters(), *self._body.buffers())

    def forget(self, owner: Any) -> None:
        """All that it holds of a sequence is in the pages."""

    def _write_plan(self, pieces: list[Piece], wanted: list[int]) -> None:
        words: list[int] = []
        pages: list[int] = []
        row = 0
        first_page = _HEAD_WORDS + _PIECE_WORDS * len(pieces)
        for piece in pieces:
            words += [row, len(piece.tokens), piece.position, first_page + len(pages)]
            pages += piece.pages[: pages_for(piece.position + len(piece.tokens))]
            row += len(piece.tokens)
        span = (wanted[0], wanted[-1] + 1) if wanted else (0, 0)
        self._words[: first_page + len(pages)] = [0, row, *span, len(pieces), *words, *pages]

    def _forward(self, row: Tensor, *others: Tensor) -> list[Tensor]:
        # The block's wrapper would check a padding that is not there, and renew constants that were made in the block.
        forward = outside_the_block(type(self._body).forward)
        output = forward(self._body, input_ids=row[:1], position_ids=row[1:], use_cache=False, step=self)
        return [output.last_hidden_state]

    def _hidden_states(self, tokens: list[int], positions: list[int]) -> Any:
        """A program is for a power of two of tokens. Its products and its attention skip the spare rows."""
        size = 1 << (len(tokens) - 1).bit_length()
        spare = [0] * (size - len(tokens))
        row = torch.from_numpy(np.array([tokens + spare, positions + spare]))
        inputs = row, *self._inputs
        if size in self._programs:
            return self._programs[size](inputs)[0]
        self._block.open()
        if 1 < size < MOST_STEP_TOKENS and self._eager_steps[size] < EAGER_STEPS:
            self._eager_steps[size] += 1
            return self._forward(row[:, : len(tokens)])[0]
        program, results = Recorded(self._forward, "a step").record(inputs, needs_gradient=False)
        if isinstance(program, str):
            raise RuntimeError(f"pkc cannot record a step of this {type(self._body).__name__}, since {program}")
        self._programs[size] = program
        return results[0]

    def run(self, pieces: list[Piece]) -> Logits:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for piece in pieces:
            tokens += piece.tokens
            positions += range(piece.position, piece.position + len(piece.tokens))
            wanted += range(len(tokens) - piece.wanted, len(tokens))
        self._write_plan(pieces, wanted)
        hidden = self._hidden_states(tokens, positions)
        if not wanted:
            return np.empty((0, self.vocabulary), np.float32)
        is_in_order = wanted[-1] == len(wanted) - 1
        logits = self._head(hidden[:, : len(wanted)] if is_in_order else hidden[:, wanted])
        if self._logit_cap is not None:
            self._block.open()
            logits = torch.tanh(logits / self._logit_cap) * self._logit_cap
        result: Logits = logits.float().numpy()[0]
        return result
