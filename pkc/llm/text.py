"""Turns a reply's tokens into text as they come."""

import functools
import re
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

_BROKEN = "\N{REPLACEMENT CHARACTER}"  # what a part of a character decodes to
_CONTEXT = 6  # tokens of the prompt, from which a tokenizer can tell whether the reply starts with a space


class Text:
    """`whole` only grows, but for being cut at a stop string. Its first `settled` characters never change."""

    def __init__(self, tokenizer: Any, prompt: list[int], stop: tuple[str, ...] = ()) -> None:
        self._tokenizer, self._stop = tokenizer, stop
        # Those that were last decoded, and then those that wait. They start where a character does, if one is near.
        ends = (prompt[-count:] for count in range(_CONTEXT, _CONTEXT + 4))
        self._tokens = next((each for each in ends if not self._decode(each).endswith(_BROKEN)), [])
        self._before = self._decode(self._tokens)
        self._decoded = len(self._tokens)
        self.whole = ""
        self.settled = 0
        self.is_stopped = False

    def _decode(self, tokens: list[int]) -> str:
        if self._tokenizer is None:
            return ""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def add(self, token: int, is_last: bool) -> None:
        self._tokens.append(token)
        text = self._decode(self._tokens)
        # A byte that spoils a run of bytes changes the characters before it too, and those have gone out.
        new = (
            text[len(self._before) :] if text.startswith(self._before) else self._decode(self._tokens[self._decoded :])
        )
        start = len(self.whole)
        # One token may hold a stop string and then the first bytes of a character.
        if self._find_stop(self.whole + (new if is_last else new.rstrip(_BROKEN)), start):
            return
        if new and (is_last or not new.endswith(_BROKEN)):
            self.whole += new
            del self._tokens[: self._decoded]
            self._before, self._decoded = self._decode(self._tokens), len(self._tokens)
        self.settled = len(self.whole) - (0 if is_last else self._longest_start_of_stop())

    def _find_stop(self, text: str, start: int) -> bool:
        places = [text.find(each, max(0, start - len(each) + 1)) for each in self._stop]
        if found := [place for place in places if place >= 0]:
            self.whole = text[: min(found)]
            self.settled, self.is_stopped = len(self.whole), True
        return self.is_stopped

    def _longest_start_of_stop(self) -> int:
        for start in range(self.settled, len(self.whole) if self._stop else 0):
            if any(each.startswith(self.whole[start:]) for each in self._stop):
                return len(self.whole) - start
        return 0


@functools.cache
def _bytes_by_letter() -> dict[str, int]:
    return {letter: byte for byte, letter in bytes_to_unicode().items()}


def bytes_of(tokenizer: Any, token: int) -> bytes:
    """Of one token in the middle of a text, which may be a part of a character."""
    name = tokenizer.convert_ids_to_tokens(token) or ""
    if re.fullmatch(r"<0x[0-9A-F]{2}>", name):
        return bytes.fromhex(name[3:5])
    # Some tokenizers drop a text's first space, which the second of two tokens keeps.
    once, twice = (tokenizer.decode([token] * count, clean_up_tokenization_spaces=False) for count in (1, 2))
    if _BROKEN in once and set(name) <= _bytes_by_letter().keys():
        return bytes(_bytes_by_letter()[letter] for letter in name)
    return str(twice[len(once) :]).encode()
