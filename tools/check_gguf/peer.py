"""A build of llama.cpp: its converter, quantiser, tokenizer and logits."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent


def _check(status: int, doing: str) -> None:
    if status:
        raise RuntimeError(f"llama.cpp failed to {doing}")


class Peer:
    def __init__(self, build: Path, source: Path, scratch: Path) -> None:
        self.source = source
        headers = [f"-I{source / 'include'}", f"-I{source / 'ggml/include'}"]
        libraries = [f"-L{build / 'bin'}", f"-Wl,-rpath,{build / 'bin'}", "-lllama"]
        self.flags = ["-Wno-deprecated-declarations", *headers, *libraries]  # for a program that uses it
        shim = scratch / "peer.so"
        subprocess.run(["c++", "-shared", "-fPIC", HERE / "peer.cpp", *self.flags, "-o", shim], check=True)
        self.library = ctypes.CDLL(str(shim))
        self.library.peer_open.restype = ctypes.c_void_p
        self.library.peer_is_end.restype = ctypes.c_bool
        self.library.peer_start()

    def convert(self, jobs: list[tuple[str | None, list[str]]]) -> None:
        """Each job is a name for the way to split words, if the converter cannot know it, and the arguments."""
        # The converter needs its own version of the gguf package, and so its own process.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(self.source), str(self.source / "gguf-py")])}
        command = [sys.executable, "-P", str(HERE / "convert.py"), json.dumps(jobs)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        _check(done.returncode, f"convert:\n{done.stderr[-3000:]}")

    def quantize(self, source: Path, target: Path, mix: str) -> Path:
        number = gguf.LlamaFileType["ALL_F32" if mix == "F32" else f"MOSTLY_{mix}"]
        _check(self.library.peer_quantize(bytes(source), bytes(target), int(number)), f"quantise {source}")
        return target

    @contextlib.contextmanager
    def _open(self, path: Path, vocabulary_only: bool) -> Iterator[ctypes.c_void_p]:
        model = ctypes.c_void_p(self.library.peer_open(bytes(path), vocabulary_only))
        _check(not model, f"load {path}")
        try:
            yield model
        finally:
            self.library.peer_close(model)

    def tokens(self, path: Path, texts: list[str]) -> list[list[int]]:
        found = []
        with self._open(path, vocabulary_only=True) as model:
            for text in map(str.encode, texts):
                room = (ctypes.c_int * (4 * len(text) + 8))()
                found.append(room[: self.library.peer_tokenize(model, text, len(text), room, len(room))])
        return found

    def end_ids(self, path: Path) -> list[int]:
        with self._open(path, vocabulary_only=True) as model:
            tokens = range(self.library.peer_vocabulary_size(model))
            return [token for token in tokens if self.library.peer_is_end(model, token)]

    def logits(self, path: Path, tokens: list[int], in_float32: bool = False) -> NDArray[np.float32]:
        with self._open(path, vocabulary_only=False) as model:
            logits = np.empty((len(tokens), self.library.peer_vocabulary_size(model)), np.float32)
            inputs = np.array(tokens, np.int32)
            _check(
                self.library.peer_logits(model, inputs.ctypes, len(tokens), in_float32, logits.ctypes), f"run {path}"
            )
        return logits
