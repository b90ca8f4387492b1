"""A loaded model with its cache and its scheduler. `LLM` and the server both drive one."""

import contextlib
import functools
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

import pkc
from pkc.llm import loading, paged
from pkc.llm.block import Block
from pkc.llm.fingerprint import fingerprint, settings_of
from pkc.llm.general import GeneralRunner
from pkc.llm.loading import Source
from pkc.llm.paged import PagedRunner
from pkc.llm.prompts import Prompts
from pkc.llm.sampling import Checkpoint, Sampling
from pkc.llm.scheduler import Scheduler
from pkc.llm.sequence import Sequence
from pkc.llm.speculation import Speculation
from pkc.llm.steps import PAGE_TOKENS, Runner, pages_for
from pkc.llm.text import Text
from pkc.torch.core.conversions import as_signed
from pkc.torch.models import positions, rotary_scaling

DEFAULT_CACHE_TOKENS = 32_768
_LONGEST_CONTEXT = 2**20  # for a model that names none


def _machine_bytes() -> int:
    """A container's limit counts, since the kernel would kill the process there."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def _context_of(model: Any) -> int:
    config = model.config.get_text_config()
    lengths = [getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len")]
    lengths += [most for each in model.modules() for most in rotary_scaling.limits_of(each).values()]
    places = min([each for each in lengths if isinstance(each, int) and each > 0] or [_LONGEST_CONTEXT])
    inner = [each for each in model.modules() if isinstance(each, transformers.PreTrainedModel)]
    return places - max(positions.first_position(each) or 0 for each in inner)


def _runner_of(model: Any, context: int, block: Block) -> PagedRunner | GeneralRunner:
    config = model.config.get_text_config()
    if getattr(config, "use_bidirectional_attention", False) is True or getattr(config, "is_causal", True) is False:
        raise ValueError(f"pkc.llm cannot run this {type(model).__name__}, since its tokens attend to later ones")
    return PagedRunner(model, context, block) if paged.suits(model) else GeneralRunner(model)


def count_of(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def read_seed(seed: Any) -> int:
    """A new one is small enough for JavaScript's numbers."""
    return secrets.randbits(48) if seed is None else as_signed(seed, "seed") % 2**64


def read_stop(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    strings = (stop,) if isinstance(stop, str) else () if stop is None else tuple(stop)
    if not all(isinstance(each, str) and each for each in strings):
        raise ValueError("stop must hold strings that are not empty")
    return strings


class Engine:
    """The arguments are those of `LLM`, which has their defaults."""

    def __init__(
        self,
        model: Source,
        *,
        quantize: Any,
        draft: Source | None,
        filename: str | None,
        dtype: Any,
        cache_bytes: int | None,
        speculate: bool,
        backend: str,
    ) -> None:
        self.block = Block(backend)
        dtype = loading.read_type(dtype)
        if cache_bytes is not None:
            cache_bytes = count_of(cache_bytes, "cache_bytes", 1)
        if quantize is not None:
            pkc.quantize(torch.empty(0, 32, device="cpu"), quantize)  # raises before the model has loaded
        if draft is not None and not speculate:
            raise ValueError("a draft model has no use without speculation")
        with self.block.call():
            self.block.open()
            loaded, self.tokenizer = loading.load(model, filename, quantize, dtype)
            self.context = _context_of(loaded)
            self.checkpoint = Checkpoint(loaded.generation_config)
            self._settings = settings_of(loaded)
            runner = _runner_of(loaded, self.context, self.block)
            helper = None if draft is None else self._load_draft(draft, runner)
            pages = self._allocate([runner, helper] if helper else [runner], cache_bytes)
        speculation = Speculation(runner, helper) if speculate and isinstance(runner, PagedRunner) else None
        self.scheduler = Scheduler(runner, pages, speculation)
        self.prompts = Prompts(self.tokenizer, runner.vocabulary, self.context)

    def _load_draft(self, source: Source, runner: Runner) -> PagedRunner:
        model, tokenizer = loading.load(source, None, None, "auto")
        if not (runner.has_pages and paged.suits(model)):
            raise ValueError(f"a draft and its model must be of the families {', '.join(paged.FAMILIES)}")
        if tokenizer and self.tokenizer:
            names = {number: name for name, number in tokenizer.get_vocab().items()}
            ours = self.tokenizer.get_vocab()
            # A few special tokens may differ, as they do between a base model and its tuned one.
            if sum(names.get(number) == name for name, number in ours.items()) < 0.95 * len(ours):
                raise ValueError(f"a draft must have its model's tokenizer, and {source} has another")
        return PagedRunner(model, self.context, self.block)

    def _allocate(self, runners: list[Runner], cache_bytes: int | None) -> int:
        page_bytes = PAGE_TOKENS * sum(each.token_bytes for each in runners)
        most = _machine_bytes()
        if cache_bytes is None:
            cache_bytes = min(most // 4, pages_for(max(DEFAULT_CACHE_TOKENS, self.context)) * page_bytes)
        if not page_bytes <= cache_bytes <= most:
            raise ValueError(
                f"the cache must have from {page_bytes:,} to the machine's {most:,} bytes, got {cache_bytes:,}"
            )
        for each in runners:
            each.allocate(cache_bytes // page_bytes)
        return cache_bytes // page_bytes

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Round the scheduler's steps, by one thread at a time."""
        with self.block.call():
            if self.checkpoint.settings or not self.scheduler.runner.has_pages:
                self.block.open()
            yield

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.scheduler.runner.modules, self._settings, self.tokenizer, self.checkpoint)

    def _check_length(self, length: int, what: str) -> None:
        if length > self.context:
            raise ValueError(f"{what} {length:,} tokens, and the model's context is {self.context:,}")
        if length - 1 > (room := self.scheduler.cache.pages * PAGE_TOKENS):
            raise ValueError(f"{what} {length:,} tokens, and the cache holds {room:,}. Give it more memory")

    def to_draw(
        self,
        prompt: list[int],
        max_tokens: int,
        sampling: Sampling,
        seed: int,
        stop: tuple[str, ...],
        ignore_eos: bool = False,
        scores_prompt: bool = False,
        **options: Any,
    ) -> Sequence:
        """A reply ends at the model's context. The cache's size depends on the machine, and so may cut none."""
        self._check_length(len(prompt), "the prompt has")
        if max_tokens and len(prompt) == self.context:
            raise ValueError(f"the prompt fills the model's context of {self.context:,} tokens")
        if stop and self.tokenizer is None:
            raise ValueError("the model has no tokenizer, so it cannot find a stop string")
        end = min(len(prompt) + max_tokens, self.context)
        self._check_length(end, "the prompt and the longest reply have")
        text = Text(self.tokenizer, prompt, stop)
        options["ends"] = self.prompts.special_among(stop) | (frozenset() if ignore_eos else self.checkpoint.ends)
        scored_from = 1 if scores_prompt else len(prompt)
        return Sequence([*prompt], len(prompt), end, scored_from, self.checkpoint, text, sampling, seed, **options)

    def to_check(self, prompt: list[int], reply: list[int], sampling: Sampling | None, seed: int) -> Sequence:
        tokens = prompt + reply
        self._check_length(len(tokens), "the prompt and the reply have")
        return Sequence(tokens, len(prompt), len(tokens), len(prompt), self.checkpoint, Text(None, []), sampling, seed)
