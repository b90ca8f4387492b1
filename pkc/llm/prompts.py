"""From a prompt or a conversation to its tokens."""

import copy
import datetime
import functools
import itertools
import operator
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

# Some templates put today's date in the prompt, which would give another reply tomorrow. This is Llama 3's default.
TEMPLATE_DATE = datetime.datetime(2024, 7, 26)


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

    @functools.cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._tokenizer.get_vocab()))

    @functools.cached_property
    def _special(self) -> frozenset[int]:
        added = self._tokenizer.added_tokens_decoder
        return frozenset(number for number, token in added.items() if token.special)

    @functools.cached_property
    def _plain(self) -> Any:
        """A tokenizer that reads special tokens as text. Switching the shared one would race with other threads."""
        plain = copy.deepcopy(self._tokenizer.backend_tokenizer)
        plain.encode_special_tokens = True
        return plain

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
            numbers = [operator.index(each) for each in (tokens.tolist() if hasattr(tokens, "tolist") else tokens)]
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

    def _with_places(self, text: str) -> list[tuple[int, int, int]]:
        """Each token, with its start and its end in the text."""
        found = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [(token, *place) for token, place in zip(found.input_ids, found.offset_mapping, strict=True)]

    def _as_text(self, text: str) -> list[int]:
        tokens: list[int] = self._plain.encode(text, add_special_tokens=False).ids
        if len(text) > 1 and not self._special.isdisjoint(set(tokens) - {self._tokenizer.unk_token_id}):
            return self._as_text(text[: len(text) // 2]) + self._as_text(text[len(text) // 2 :])  # merges made one
        return tokens

    def _render(self, messages: list[dict[str, str]]) -> str:
        if not self._tokenizer.chat_template:
            raise ValueError("the model has no chat template, so it takes only plain prompts")
        options = {"tokenize": False, "add_generation_prompt": True, "strftime_now": TEMPLATE_DATE.strftime}
        try:
            return str(self._tokenizer.apply_chat_template(messages, **options))
        except jinja2.TemplateError as error:
            raise ValueError(f"the model's chat template refuses the conversation: {error}") from None

    def encode_chat(self, conversation: Iterable[Any]) -> list[int]:
        """Only the template makes special tokens. Those in a message go through it as marks, and then become text."""
        messages = list(conversation)
        if not messages:
            raise ValueError("a conversation must have at least one message")
        contents = [_content_of(message) for message in messages]
        self._check_text(" ".join(contents))
        mark, hidden = f"m{secrets.token_hex(8)}", []
        for number, content in enumerate(contents):
            parts, done = [], 0
            for token, start, end in self._with_places(content):
                if token in self._special and start >= done:
                    parts += [content[done:start], f"{mark}{len(hidden)}m"]
                    hidden.append(content[start:end])
                    done = end
            messages[number] = {"role": messages[number]["role"], "content": "".join([*parts, content[done:]])}

        text = self._render(messages)
        groups = itertools.groupby(self._with_places(text), lambda each: each[0] in self._special)
        runs = [(is_special, list(run)) for is_special, run in groups]
        tokens: list[int] = []
        for number, (is_special, run) in enumerate(runs):
            start = runs[number - 1][1][-1][2] if number else 0
            part = text[start : runs[number + 1][1][0][1] if number + 1 < len(runs) else None]
            if is_special or mark not in part:
                tokens += [token for token, _, _ in run]
            else:
                tokens += self._as_text(re.sub(rf"{mark}(\d+)m", lambda match: hidden[int(match[1])], part))
        return self.encode(tokens)
