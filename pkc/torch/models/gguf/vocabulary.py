"""A file's tokens, and which of them are special."""

import collections
from typing import Any

import numpy as np
from gguf import TokenType

from pkc.torch.models.gguf.metadata import BadFileError, Metadata, shown

# A file names one token that ends a reply, and many chat models have two. llama.cpp too knows the others by their text.
END_TEXTS = (
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<end_of_turn>"),
    *("<eos>", "<EOT>", "<end_of_utterance>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
)
# These end a reply only as control tokens: the first is a mere HTML tag to Qwen and Gemma.
CONTROLLING_END_TEXTS = ("</s>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>")
ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
SENTENCEPIECE_IDS = {"unk": 0, "bos": 1, "eos": 2}
NO_TOKEN = (-1, 2**32 - 1)


class Vocabulary:
    def __init__(self, values: dict[str, Any]) -> None:
        self.settings = settings = Metadata(values, "tokenizer.ggml.")
        kind = settings.text("model")
        if kind not in ("llama", "gpt2"):
            raise settings.wrong("model", "'llama' (SentencePiece) or 'gpt2' (byte-level BPE)")
        self.is_sentencepiece = kind == "llama"
        self.tokens = [each or f"[EMPTY_{number}]" for number, each in enumerate(settings.texts("tokens"))]
        self.ids = {token: number for number, token in enumerate(self.tokens)}
        if len(self.ids) < len(self.tokens):
            repeated = collections.Counter(self.tokens).most_common(1)[0][0]
            raise BadFileError(f"its vocabulary has the token {shown(repeated)} more than once")
        self.types = np.array(settings.array("token_type", len(self.ids), [TokenType.NORMAL] * len(self.ids)))
        defaults = SENTENCEPIECE_IDS if self.is_sentencepiece else {}
        self.roles = {role: self._id(f"{key}_token_id", defaults.get(role)) for role, key in ROLES.items()}
        self.types[[self.ids[text] for text in END_TEXTS if text in self.ids]] = TokenType.CONTROL

    def _id(self, key: str, default: int | None = None) -> Any:
        last = len(self.tokens) - 1
        if self.settings.integer(key, 0, least=min(NO_TOKEN), most=max(NO_TOKEN)) in NO_TOKEN:
            return None
        return self.settings.integer(key, default if default is not None and default <= last else None, 0, last)

    def of_types(self, *types: TokenType) -> list[str]:
        return [self.tokens[number] for number in np.flatnonzero(np.isin(self.types, types))]

    def end_ids(self) -> list[int]:
        named = [self.roles["eos"], self._id("eot_token_id"), self._id("eom_token_id")]
        known = [self.ids[text] for text in END_TEXTS + CONTROLLING_END_TEXTS if text in self.ids]
        ends = named + [number for number in known if self.types[number] == TokenType.CONTROL]
        return [number for number in dict.fromkeys(ends) if number is not None]
