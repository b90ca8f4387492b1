"""Writes replies as OpenAI's JSON, whole or in chunks. A whole choice is the one chunk that holds everything."""

import secrets
import time
from dataclasses import dataclass
from typing import Any

from pkc.llm.engine import Engine
from pkc.llm.sequence import Sequence
from pkc.llm.server.requests import Chat, Completion, Request
from pkc.llm.server.worker import Progress
from pkc.llm.text import bytes_of

_LEAST_LOGPROB = -3.4028234663852886e38  # JSON has no infinity

Json = dict[str, Any]


def _name_of(piece: bytes) -> str:
    """A part of a character has no text, and is spelled as OpenAI does."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


@dataclass
class _Sent:
    """Of one choice."""

    tokens: int = 0  # the place of the next
    characters: int = 0  # of the reply
    offset: int = 0  # of the next token, in the text
    echo: str = ""


class Writer:
    def __init__(self, engine: Engine, name: str, request: Request, sequences: list[Sequence]) -> None:
        self._tokenizer, self._request, self._sequences = engine.tokenizer, request, sequences
        self._special = set(engine.prompts.special.values())
        self._sent: dict[int, _Sent] = {}
        self._pieces: dict[int, bytes] = {}
        is_chat = isinstance(request, Chat)
        self._head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "text_completion" if not is_chat else "chat.completion" + ".chunk" * request.stream,
            "created": int(time.time()),
            "model": name,
            "system_fingerprint": engine.fingerprint,
            "seed": sequences[0].seed if request.seed is None else request.seed,
        }

    def _bytes(self, token: int) -> bytes:
        if token not in self._pieces:
            self._pieces[token] = bytes_of(self._tokenizer, token)
        return self._pieces[token]

    def _entry(self, token: int, logprob: float) -> Json:
        piece = self._bytes(token)
        return {"token": _name_of(piece), "logprob": max(logprob, _LEAST_LOGPROB), "bytes": list(piece)}

    def _entries(self, sequence: Sequence, places: range) -> list[Json]:
        entries = []
        for place in places:
            token, row = sequence.tokens[place], place - sequence.scored_from
            if row < 0:  # nothing predicts a prompt's first token
                entries.append(self._entry(token, 0) | {"logprob": None, "top_logprobs": None})
                continue
            others = sequence.likeliest[row].items() if sequence.alternatives else ()
            entries.append(
                self._entry(token, sequence.logprobs[row]) | {"top_logprobs": [self._entry(*each) for each in others]}
            )
        return entries

    def _offsets(self, sequence: Sequence, places: range, sent: _Sent) -> list[int]:
        """Where each token starts in the choice's text, which has special tokens only as an echoed prompt does."""
        offsets = []
        for place in places:
            sent.offset = len(sent.echo) if place == sequence.prompt_length else sent.offset
            offsets.append(sent.offset)
            token = sequence.tokens[place]
            piece = self._bytes(token)
            if place == 0 and not sent.echo.encode().startswith(piece):
                continue  # the tokenizer added it
            if place < sequence.prompt_length or token not in self._special:
                sent.offset += sum(byte & 0xC0 != 0x80 for byte in piece)  # the bytes that start a character
        return offsets

    def _in_columns(self, entries: list[Json], offsets: list[int]) -> Json:
        """The form of /v1/completions, whose likeliest tokens include the chosen one."""
        tops = []
        for entry in entries:
            top: dict[str, float] = {}
            for each in [*entry["top_logprobs"], entry] if entry["logprob"] is not None else ():
                top.setdefault(each["token"], each["logprob"])
            tops.append(top or None)
        tokens, logprobs = ([entry[name] for entry in entries] for name in ("token", "logprob"))
        return {"tokens": tokens, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}

    def _echo(self, request: Completion, number: int) -> str:
        prompt = request.prompts[number // request.n]
        return prompt if isinstance(prompt, str) else str(self._tokenizer.decode(prompt))

    def is_long(self, progress: Progress) -> bool:
        """Whether its chunk holds the prompt."""
        return progress.number not in self._sent and isinstance(self._request, Completion) and self._request.echo

    def choice(self, progress: Progress) -> Json:
        """All that is new of one sequence."""
        request, number = self._request, progress.number
        sequence = self._sequences[number]
        echoes = isinstance(request, Completion) and request.echo
        is_first = number not in self._sent
        sent = self._sent.setdefault(number, _Sent(0 if echoes else sequence.prompt_length))
        places = range(sent.tokens, progress.scored)
        text = sequence.text.whole[sent.characters : progress.characters]
        sent.tokens, sent.characters = progress.scored, progress.characters
        choice: Json = {
            "index": number,
            "finish_reason": sequence.finish_reason if progress.is_finished else None,
            "seed": sequence.seed,
            "token_ids": sequence.tokens[max(places.start, sequence.prompt_length) : places.stop],
        }
        if isinstance(request, Completion):
            if echoes and is_first:
                sent.echo = self._echo(request, number)
            choice |= {"text": sent.echo * is_first + text, "logprobs": None}
            if request.logprobs is not None:
                offsets = self._offsets(sequence, places, sent)
                choice["logprobs"] = self._in_columns(self._entries(sequence, places), offsets)
        elif isinstance(request, Chat):
            role = {"role": "assistant"} if is_first else {}
            choice["delta" if request.stream else "message"] = role | {"content": text}
            choice["logprobs"] = {"content": self._entries(sequence, places)} if request.logprobs else None
        return choice

    def with_choices(self, choices: list[Json]) -> Json:
        return self._head | {"choices": choices}

    def usage(self) -> Json:
        firsts = self._sequences[:: self._request.n]
        prompt = sum(each.prompt_length for each in firsts)
        completion = sum(len(each.tokens) - each.prompt_length for each in self._sequences)
        counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        return {
            "usage": counts | {"prompt_tokens_details": {"cached_tokens": sum(each.cached_tokens for each in firsts)}}
        }

    def whole(self, ends: list[Progress]) -> Json:
        return self.with_choices([self.choice(each) for each in sorted(ends)]) | self.usage()
