"""From a prompt or a conversation to its tokens."""

import copy
import datetime
import functools
import operator
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

# Some templates put today's date in the prompt, which would give another reply tomorrow. This is Llama 3's default.
TEMPLATE_DATE = datetime.datetime(2024, 7, 26)


def unpacked(values: Any) -> Any:
    """An array or a tensor as Python's own lists and numbers, and anything else as it is."""
    return values.tolist() if hasattr(values, "tolist") else values


def _undated(template: str) -> str:
    call = r"""strftime_now\s*\(\s*(["'])([^"']*)\1\s*\)"""
    fixed = re.sub(call, lambda match: match[1] + TEMPLATE_DATE.strftime(match[2]) + match[1], template)
    if re.search(r"strftime_now\s*\(", fixed):
        raise ValueError("the model's chat template reads the clock, so its replies would change from day to day")
    return fixed


def _content_of(message: Any) -> str:
    if not isinstance(message, Mapping) or message.keys() != {"role", "content"}:
        raise ValueError("a message must be a dictionary with a role and a content, and nothing else")
    if not isinstance(message["role"], str) or not re.fullmatch(r"[a-z_]+", message["role"]):
        raise ValueError("a message's role must be a word such as 'system', 'user' or 'assistant'")
    if not isinstance(message["content"], str):
        raise TypeError(f"a message's content must be a string, got {type(message['content']).__name__}")
    return message["content"]


class Prompts:
    def __init__(self, tokenizer: Any, vocabulary: int, context: int) -> None:
        self._tokenizer, self._vocabulary, self._context = tokenizer, vocabulary, context
        self._chat_lock = threading.Lock()

    @functools.cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._tokenizer.get_vocab()))

    @functools.cached_property
    def _for_chats(self) -> Any:
        """A copy, since reading special tokens as text changes a tokenizer's settings while other threads decode."""
        return copy.deepcopy(self._tokenizer)

    @functools.cached_property
    def special(self) -> dict[str, int]:
        return {each.content: number for number, each in self._tokenizer.added_tokens_decoder.items() if each.special}

    def special_among(self, stop: tuple[str, ...]) -> frozenset[int]:
        """A reply's text leaves out special tokens, so a stop string that is one has to be found by its number."""
        for each in stop:
            if each not in self.special and (inner := next((name for name in self.special if name in each), None)):
                raise ValueError(f"a stop string may be the special token {inner}, but not hold it beside other text")
        return frozenset(self.special[each] for each in stop if each in self.special)

    def _check_text(self, text: str) -> str:
        """A text that is far too long is refused before the seconds that its tokens would take."""
        if self._tokenizer is None:
            raise ValueError("the model has no tokenizer, so a prompt must be a list of token numbers")
        if len(text) > self._context and len(text) > self._context * self._longest_token:
            raise ValueError(f"{len(text):,} characters are more than the model's context of {self._context:,} tokens")
        if re.search("[\ud800-\udfff]", text):
            raise ValueError("a prompt must be Unicode text, but it has a lone surrogate, or a byte that is not UTF-8")
        return text

    def numbers(self, tokens: Any, name: str) -> list[int]:
        try:
            if isinstance(tokens, bytes | str):
                raise TypeError
            numbers = [operator.index(each) for each in unpacked(tokens)]
        except TypeError:
            raise TypeError(f"{name} must be a list of token numbers, got {tokens!r:.60}") from None
        if (wrong := next((each for each in numbers if not 0 <= each < self._vocabulary), None)) is not None:
            raise ValueError(f"{name} must have tokens from 0 to {self._vocabulary - 1}, got {wrong}")
        return numbers

    def encode(self, prompt: Any) -> list[int]:
        if isinstance(prompt, str):
            text = self._check_text(prompt)
            prompt = self._tokenizer(text, verbose=False).input_ids
        if not (tokens := self.numbers(prompt, "a prompt")):
            raise ValueError("a prompt must have at least one token")
        return tokens

    def encode_chat(self, conversation: Iterable[Any]) -> list[int]:
        """Only the template makes special tokens. Those in a message stay text."""
        messages = list(conversation)
        if not messages:
            raise ValueError("a conversation must have at least one message")
        self._check_text(" ".join(map(_content_of, messages)))
        if not self._tokenizer.chat_template:
            raise ValueError("the model has no chat template, so it takes only plain prompts")
        options: dict[str, Any] = {"add_generation_prompt": True, "sanitize_control_tokens": True, "return_dict": False}
        options |= {
            "chat_template": _undated(self._tokenizer.get_chat_template()),
            "tokenizer_kwargs": {"verbose": False},
        }
        try:
            with self._chat_lock:
                return self.encode(self._for_chats.apply_chat_template(list(map(dict, messages)), **options))
        except (jinja2.TemplateError, NotImplementedError) as error:
            raise ValueError(f"the model's chat template refuses the conversation: {error}") from None
