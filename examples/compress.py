"""Compresses text losslessly with a language model and a range coder.

The decoder must find the very probabilities that the encoder used: one other bit, and the rest of the text is lost.
Here the encoder gets them from one batched pass, and the decoder token by token, on any backend or machine.
Not every model gives the same bits both ways, and only the text itself can show it. So compressing ends with a trial of
decompressing, which takes most of its time, and writes nothing unless that succeeds.
"""

import argparse
import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import constriction
import numpy as np
import torch
import transformers
from torch import Tensor
from tqdm import tqdm

import pkc
import pkc.torch
from pkc.torch.models.migrations import arithmetic_of_0_2_0

FORMAT = b"pkc-text 1\n"  # and then a line of JSON, the coder's words, and a checksum of all that
WINDOW = 128  # the tokens that are predicted from one another
BATCH = 16  # windows in a pass, which bounds the memory of a long text's logits
CATEGORICAL = constriction.stream.model.Categorical(perfect=False)


class CodingError(Exception):
    """Why the input or the model cannot be used."""


def checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]


class Predictor:
    def __init__(self, name: str) -> None:
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
            self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise CodingError(f"cannot load the model {name}: {error}") from error
        if self.tokenizer.eos_token_id is None:
            raise CodingError(f"cannot use the model {name}: it must be a language model with a token that ends a text")
        self.start = torch.tensor([[self.tokenizer.eos_token_id]])
        self.model.generation_config = transformers.GenerationConfig(pad_token_id=0)  # so that no token ends a window

    def fingerprint(self) -> str:
        """Other weights, or another version of the model's code, would give other logits."""
        logits = self.model(torch.arange(32)[None]).logits
        return checksum(logits.numpy().tobytes()).hex()

    def text_of(self, tokens: list[int]) -> bytes:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)).encode()

    def encode(self, tokens: list[int]) -> tuple[bytes, list[bytes]]:
        """The coder's words, and a checksum of the probabilities that coded each token."""
        encoder = constriction.stream.queue.RangeEncoder()
        used: list[bytes] = []
        windows = list(torch.tensor(tokens).split(WINDOW)) if tokens else []
        for first in tqdm(range(0, len(windows), BATCH), unit="pass", disable=None):
            batch = windows[first : first + BATCH]
            padded = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)
            inputs = torch.cat([self.start.expand(len(batch), 1), padded[:, :-1]], 1)
            for window, logits in zip(batch, self.model(inputs).logits, strict=True):
                probabilities = logits[: len(window)].softmax(-1).numpy()
                encoder.encode(window.int().numpy(), CATEGORICAL, probabilities)
                used += [checksum(row.tobytes()) for row in probabilities]
        return bytes(encoder.get_compressed().astype("<u4")), used

    def decode(self, words: bytes, count: int, used: list[bytes] | None) -> list[int]:
        """With the checksums from `encode`, it stops at the first bit that differs, even one that does no harm."""
        decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(words, "<u4").astype(np.uint32))
        tokens: list[int] = []

        def force_next_token(input_ids: Tensor, logits: Tensor) -> Tensor:
            probabilities = logits.softmax(-1).numpy()
            if used is not None and checksum(probabilities.tobytes()) != used[len(tokens)]:
                raise CodingError(f"its decoding differs from its one pass at token {len(tokens) + 1}")
            tokens.append(int(decoder.decode(CATEGORICAL, probabilities)[0]))
            bar.update()
            return torch.zeros_like(logits).index_fill_(1, torch.tensor(tokens[-1:]), 1)

        with tqdm(total=count, unit="token", disable=None) as bar:
            for first in range(0, count, WINDOW):
                options = {"max_new_tokens": min(WINDOW, count - first), "logits_processor": [force_next_token]}
                self.model.generate(self.start, attention_mask=torch.ones_like(self.start), **options)
        return tokens

    def text_from(self, header: dict[str, Any], words: bytes, used: list[bytes] | None) -> bytes:
        name = header["model"]
        if self.fingerprint() != header["fingerprint"]:
            raise CodingError(f"wrong model: the input needs {name}, with the weights and the code that compressed it")
        text = self.text_of(self.decode(words, header["tokens"], used))
        if checksum(text).hex() != header["text"]:
            raise CodingError(f"the text's checksum is wrong: the model or its tokenizer is not the same {name}")
        return text


def compress(text: bytes, name: str | None) -> bytes:
    name = name or "distilbert/distilgpt2"
    try:
        string = text.decode()
    except UnicodeDecodeError as error:
        raise CodingError(f"the input is not UTF-8 text: {error}") from error
    predictor = Predictor(name)
    tokens = predictor.tokenizer(string, add_special_tokens=False, verbose=False)["input_ids"]
    if predictor.text_of(tokens) != text:
        raise CodingError(f"the tokenizer of {name} would not give this text back as it is")
    header = {
        "model": name,
        "fingerprint": predictor.fingerprint(),
        "tokens": len(tokens),
        "text": checksum(text).hex(),
    }
    words, used = predictor.encode(tokens)
    body = FORMAT + json.dumps(header, separators=(",", ":")).encode() + b"\n" + words
    data = body + checksum(body)
    # The trial loads the model anew: weights that its files lack are random, and a pass may leave some state behind.
    # It is not batched, since a model may give other bits in a batch.
    del predictor
    try:
        decompress(data, name, used)
    except Exception as error:  # a model's own code may raise anything
        raise CodingError(f"cannot use the model {name}, since its output would not decompress: {error}") from error
    return data


def decompress(data: bytes, name: str | None, used: list[bytes] | None = None) -> bytes:
    if not data.startswith(FORMAT):
        raise CodingError(f"the input is not in the format {FORMAT.decode().strip()!r}")
    if checksum(data[:-8]) != data[-8:]:
        raise CodingError("the input is damaged or cut short: its checksum is wrong")
    line, _, words = data[len(FORMAT) : -8].partition(b"\n")
    header = json.loads(line)
    predictor = Predictor(name or header["model"])
    try:
        return predictor.text_from(header, words, used)
    except (CodingError, AssertionError):  # constriction raises the second for words that fit no token
        if used is not None:
            raise
    # The file does not say which release wrote it, and a few architectures had other bits in that one.
    with arithmetic_of_0_2_0(predictor.model):
        return predictor.text_from(header, words, None)


def write_whole(path: Path, data: bytes) -> None:
    """If this fails, the path holds what it held before."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        path.write_bytes(data)  # a pipe or a device must not be replaced, and anything else here raises
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["compress", "decompress"])
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", help="by default distilgpt2, or the one that the input names")
    parser.add_argument("--backend", default="auto", type=str.lower, choices=["auto", *pkc.backends()])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if options.input.resolve() == options.output.resolve():
        parser.error("output must not be the input")
    torch.set_num_threads(options.threads)
    pkc.set_num_threads(options.threads)
    try:
        data = options.input.read_bytes()
        with pkc.torch.reproducible(options.backend), torch.inference_mode():
            result = (compress if options.action == "compress" else decompress)(data, options.model)
        write_whole(options.output, result)
    except (CodingError, OSError, pkc.torch.NotReproducibleError) as error:
        sys.exit(str(error))
    print(f"{options.input}: {len(data):,} bytes; {options.output}: {len(result):,} bytes")


if __name__ == "__main__":
    main()
