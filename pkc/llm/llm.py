"""`LLM`, the way to generate text from Python."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

from pkc.llm.engine import Engine, count_of, read_seed, read_stop
from pkc.llm.loading import Source
from pkc.llm.prompts import unpacked
from pkc.llm.sampling import Sampling
from pkc.llm.sequence import Reply, Sequence

Prompt = str | Iterable[int]
Conversation = Iterable[Mapping[str, str]]


class LLM:
    """A language model on the CPU, whose replies depend on the prompt, the options and the seed alone.

    They have the bits of the same PyTorch model in the block. `model` is a GGUF file, or a transformers name or folder.
    `filename` picks a GGUF file in a folder or a repository that has several.

    - `quantize` is a format for `pkc.torch.quantize`, such as "Q8_0".
    - `draft` is a smaller model with the same tokenizer, which guesses tokens ahead. Without one, guesses come from
      the text so far. `speculate=False` makes none.
    - `dtype` is the type in which a checkpoint computes: "float32", "bfloat16" or "float16". By default it is the
      checkpoint's own, as in `from_pretrained`. A GGUF file computes in float32.
    - `cache_bytes` is the most memory for keys and values. By default it is enough for 32,768 tokens or for the model's
      context, and at most a quarter of the machine's.
    - `backend` is that of `pkc.torch.reproducible`, which a call may open. That affects PyTorch in every thread.

    `tokenizer` is transformers', and `context` is the most tokens of a prompt and its reply. `pkc.set_num_threads` sets
    the threads. Calls from several threads take turns, so pass prompts together to have them batched.
    """

    def __init__(
        self,
        model: Source,
        *,
        quantize: Any = None,
        draft: Source | None = None,
        filename: str | None = None,
        dtype: Any = "auto",
        cache_bytes: int | None = None,
        speculate: bool = True,
        backend: str = "auto",
    ) -> None:
        self._engine = Engine(
            model,
            quantize=quantize,
            draft=draft,
            filename=filename,
            dtype=dtype,
            cache_bytes=cache_bytes,
            speculate=speculate,
            backend=backend,
        )
        self._lock = threading.RLock()
        self._is_busy = False
        self.tokenizer, self.context = self._engine.tokenizer, self._engine.context

    def __reduce__(self) -> NoReturn:
        raise TypeError("an LLM cannot be pickled or copied. Load the model in each process that needs it")

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, the settings, the tokenizer and the libraries' versions. Equal ones reply alike."""
        return self._engine.fingerprint

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise RuntimeError("on_text must not call the LLM that is calling it")
            try:
                self._is_busy = True
                yield
            finally:
                self._is_busy = False

    def clear_cache(self) -> None:
        """Forgets the earlier prompts, so that the next is read whole. That changes no reply."""
        with self._turn():
            self._engine.scheduler.reset()

    def _run(self, sequences: list[Sequence], on_text: Callable[[int, str], object] | None = None) -> list[Reply]:
        scheduler = self._engine.scheduler
        numbers, shown = {each: number for number, each in enumerate(sequences)}, [0] * len(sequences)
        with self._turn(), self._engine.running():
            try:
                for each in sequences:
                    scheduler.add(each)
                while scheduler.sequences:
                    for each in scheduler.step():
                        if each.error is not None:
                            raise each.error
                        if on_text and (text := each.text.whole[shown[numbers[each]] : each.text.settled]):
                            shown[numbers[each]] += len(text)
                            on_text(numbers[each], text)
            except BaseException:
                scheduler.reset()
                raise
        return [each.reply() for each in sequences]

    def generate(
        self,
        prompts: Iterable[Prompt] | Prompt,
        *,
        max_tokens: int = 256,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int | Iterable[int | None] | None = None,
        stop: str | Iterable[str] = (),
        ignore_eos: bool = False,
        on_text: Callable[[int, str], object] | None = None,
    ) -> list[Reply]:
        """A reply for each prompt, which is a string or a list of token numbers. One prompt alone gives a list of one.

        A reply's token n is `pkc.sample` at offset n, so a temperature of 0 takes the likeliest. `seed` is one integer
        for all, or one for each prompt. None picks one for each, which the reply names.

        A reply ends at one of the model's end tokens, unless `ignore_eos`, at a `stop` string or special token, after
        `max_tokens`, or at the end of the context. `on_text` gets a prompt's index and each new piece of its text.
        """
        if isinstance(prompts, Mapping):
            raise TypeError("prompts must be strings or lists of token numbers, got a dictionary")
        listed = [prompts] if isinstance(prompts, str | bytes) else list(unpacked(prompts))
        if listed and all(hasattr(each, "__index__") and not getattr(each, "ndim", 0) for each in listed):
            listed = [listed]
        seed = unpacked(seed)
        seeds = list(seed) if isinstance(seed, Iterable) and not isinstance(seed, str) else [seed] * len(listed)
        if len(seeds) != len(listed):
            raise ValueError(
                f"seed must be one integer, or one for each of the {len(listed)} prompts, got {len(seeds)}"
            )
        engine, sampling = self._engine, Sampling(temperature, top_k, top_p, min_p)
        most, strings = count_of(max_tokens, "max_tokens", 0), read_stop(stop)
        sequences = [
            engine.to_draw(engine.prompts.encode(prompt), most, sampling, read_seed(own), strings, ignore_eos)
            for prompt, own in zip(listed, seeds, strict=True)
        ]
        return self._run(sequences, on_text)

    def encode(self, text: str) -> list[int]:
        """The tokens that `generate` gives the model for this prompt."""
        return self._engine.prompts.encode(text)

    def encode_chat(self, conversation: Conversation) -> list[int]:
        """The tokens that `chat` gives the model, which `score` and `verify` take as a prompt."""
        return self._engine.prompts.encode_chat(conversation)

    def chat(self, conversations: Iterable[Conversation] | Conversation, **options: Any) -> list[Reply]:
        """`generate`, through the model's chat template. A conversation is a list of {"role": ..., "content": ...}.

        Special tokens inside a message stay text. A template that asks for today's date gets 26 July 2024.
        """
        listed: list[Any] = list(conversations)
        if isinstance(conversations, str | Mapping):
            raise TypeError("conversations must be a list of messages, or a list of such lists")
        listed = [listed] if listed and isinstance(listed[0], Mapping) else listed
        return self.generate([self.encode_chat(each) for each in listed], **options)

    def _check(self, prompt: Prompt, tokens: Iterable[int], sampling: Sampling | None, seed: int) -> Sequence:
        prompts = self._engine.prompts
        sequence = self._engine.to_check(prompts.encode(prompt), prompts.numbers(tokens, "tokens"), sampling, seed)
        self._run([sequence])
        return sequence

    def score(self, prompt: Prompt, tokens: Iterable[int]) -> list[float]:
        """Each token's log-probability after the prompt and the tokens before it, in one pass, with a reply's bits."""
        return self._check(prompt, tokens, None, 0).logprobs

    def verify(
        self,
        prompt: Prompt,
        tokens: Iterable[int],
        *,
        seed: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        min_p: float = 0.0,
    ) -> int | None:
        """The index of the first token that this model and seed would not have drawn, or None. It takes one pass.

        It does not check where the reply ends, so any beginning of a true reply passes too.
        """
        if seed is None:
            raise TypeError("seed must be the reply's, got None")
        return self._check(prompt, tokens, Sampling(temperature, top_k, top_p, min_p), read_seed(seed)).first_wrong
