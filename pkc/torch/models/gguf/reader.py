"""Reads a GGUF file's settings and its table of tensors, and checks every size against the file's length.

gguf's own reader takes seconds over a vocabulary, trusts those sizes, and keeps the pages that it maps.
"""

import dataclasses
import itertools
import math
import mmap
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from pkc.torch.models.gguf.metadata import BadFileError, Metadata, shown

# By GGUF's number for each type of value.
NUMBERS = {0: "u1", 1: "i1", 2: "<u2", 3: "<i2", 4: "<u4", 5: "<i4", 6: "<f4", 7: "?", 10: "<u8", 11: "<i8", 12: "<f8"}
STRING, ARRAY = 8, 9
# Far beyond any model's. In a large file, a damaged count could otherwise fit, and take minutes and gigabytes.
MOST_ENTRIES, MOST_ITEMS, LONGEST_STRING = 2**16, 2**22, 2**26
MOST_AXES = 4
LENGTH = struct.Struct("<Q")
OTHER_FILES = {
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the file itself with `git lfs pull`",
    (b"<!doctype", b"<html"): "a web page. Download the file itself",
    (b"lmgg", b"fmgg", b"tjgg"): "in the older GGML format. Convert the model again",
    (b"pk\x03\x04", b"\x1f\x8b"): "an archive. Unpack or convert it",
}


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]  # in NumPy's order
    format: gguf.GGMLQuantizationType
    path: Path
    start: int

    @property
    def row_bytes(self) -> int:
        weights, size = gguf.GGML_QUANT_SIZES[self.format]
        return self.shape[-1] // weights * size

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape[:-1]) * self.row_bytes

    def read_into(self, parts: list[NDArray[np.uint8]]) -> None:
        """Fills each in turn. Mapped pages would count as the process's memory, beside their packed copy."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            for part in parts:
                if file.readinto(part.data) != part.nbytes:
                    raise BadFileError(f"it was cut short, inside the tensor {self.name}, while it was being read")

    def rows(self, first: int, count: int) -> "StoredTensor":
        """Of a matrix. There are fewer at its end."""
        shape = (min(count, self.shape[0] - first), self.shape[1])
        return dataclasses.replace(self, shape=shape, start=self.start + first * self.row_bytes)

    def blocks(self) -> NDArray[np.uint8]:
        blocks = np.empty((*self.shape[:-1], self.row_bytes), np.uint8)
        self.read_into([blocks])
        return blocks


@dataclasses.dataclass
class Contents:
    values: dict[str, Any]
    tensors: dict[str, StoredTensor]


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.place = 0
        self.subject = "the header"

    def claim(self, count: int, least_size: int, most: int) -> None:
        end = self.place + count * least_size
        if end > len(self.data):
            lengths = f"{self.subject} needs {end:,} bytes or more, and the file has {len(self.data):,}"
            raise BadFileError(f"it is cut short or damaged: {lengths}")
        if count > most:
            raise BadFileError(f"it is damaged: {self.subject} claims a length of {count:,}")

    def take(self, size: int) -> bytes:
        self.claim(size, 1, LONGEST_STRING)
        self.place += size
        return self.data[self.place - size : self.place]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def strings(self, count: int) -> list[str]:
        """It is the one hot loop: a vocabulary and its merges have half a million."""
        self.claim(count, LENGTH.size, MOST_ITEMS)
        data = self.data
        place = self.place
        last = len(data) - LENGTH.size
        strings = []
        for _ in range(count):
            size = LENGTH.unpack_from(data, place)[0] if place <= last else 0
            if place + size > last or size > LONGEST_STRING:
                self.place = place + LENGTH.size
                self.claim(size, 1, LONGEST_STRING)
            place += LENGTH.size + size
            try:
                strings.append(data[place - size : place].decode())
            except UnicodeDecodeError as error:
                raise BadFileError(f"it is damaged: {self.subject} has text that is not UTF-8") from error
        self.place = place
        return strings

    def numbers(self, kind: int, count: int) -> NDArray[Any]:
        if kind not in NUMBERS:
            raise BadFileError(f"it is damaged: {self.subject} has values of the unknown type {kind}")
        size = np.dtype(NUMBERS[kind]).itemsize
        self.claim(count, size, MOST_ITEMS)
        return np.frombuffer(self.take(count * size), NUMBERS[kind])

    def value(self) -> Any:
        kind = self.integer(4)
        if kind == STRING:
            return self.strings(1)[0]
        if kind == ARRAY:
            kind = self.integer(4)
            count = self.integer(8)
            return self.strings(count) if kind == STRING else self.numbers(kind, count)
        number = self.numbers(kind, 1)[0]
        # The shortest decimal is the same float32, and the 1e-05 that the model's authors wrote.
        return float(str(number)) if isinstance(number, np.floating) else number.item()


def _check_start(start: bytes) -> None:
    if not start:
        raise BadFileError("it is empty")
    if b"GGUF".startswith(start[:4]):
        return
    for signs, kind in OTHER_FILES.items():
        if start.lstrip().lower().startswith(signs):
            raise BadFileError(f"it is not a GGUF file, but {kind}")
    raise BadFileError(f"it is not a GGUF file: it starts with {start[:8]!r}")


def _check_version(version: int) -> None:
    if version in (2 << 24, 3 << 24):
        raise BadFileError("it is big-endian, and pkc reads little-endian GGUF files")
    if version not in (2, 3):
        raise BadFileError(f"it has version {version} of GGUF, and pkc reads versions 2 and 3")


def _values(cursor: _Cursor, count: int) -> dict[str, Any]:
    cursor.subject = f"the table of {count:,} settings"
    cursor.claim(count, 13, MOST_ENTRIES)
    values = {}
    for _ in range(count):
        cursor.subject = "the name of a setting"
        key = cursor.strings(1)[0]
        cursor.subject = f"the setting {shown(key)}"
        if key in values:
            raise BadFileError(f"it has {cursor.subject} twice")
        values[key] = cursor.value()
    return values


def _tensor(cursor: _Cursor, path: Path) -> StoredTensor:
    cursor.subject = "the name of a tensor"
    name = cursor.strings(1)[0]
    cursor.subject = subject = f"the tensor {shown(name)}"
    axes = cursor.integer(4)
    if not 1 <= axes <= MOST_AXES:
        raise BadFileError(f"it is damaged: {subject} has {axes:,} axes")
    shape = tuple(reversed([cursor.integer(8) for _ in range(axes)]))
    number = cursor.integer(4)
    if number not in gguf.GGML_QUANT_SIZES:
        raise BadFileError(f"{subject} has format number {number}, which the installed gguf package does not know")
    kind = gguf.GGMLQuantizationType(number)
    weights = gguf.GGML_QUANT_SIZES[kind][0]
    if shape[-1] % weights:
        raise BadFileError(
            f"{subject} has rows of {shape[-1]:,} weights, and {kind.name} needs a multiple of {weights}"
        )
    return StoredTensor(name, shape, kind, path, cursor.integer(8))


def _tensors(cursor: _Cursor, count: int, alignment: int, path: Path) -> list[StoredTensor]:
    cursor.subject = f"the table of {count:,} tensors"
    cursor.claim(count, 32, MOST_ENTRIES)
    tensors = sorted((_tensor(cursor, path) for _ in range(count)), key=lambda each: each.start)
    start = cursor.place + -cursor.place % alignment
    tensors = [dataclasses.replace(each, start=start + each.start) for each in tensors]
    for each in tensors:
        cursor.subject = f"the tensor {shown(each.name)}"
        cursor.place = each.start
        cursor.claim(1, each.nbytes, 1)
        if each.start % alignment:
            raise BadFileError(f"it is damaged: {cursor.subject} does not start at a multiple of {alignment} bytes")
    # Tensors that shared bytes could add up to any size.
    for each, following in itertools.pairwise(tensors):
        if each.start + each.nbytes > following.start:
            raise BadFileError(f"it is damaged: the tensors {shown(each.name)} and {shown(following.name)} overlap")
    return tensors


def _read_one(path: Path) -> tuple[dict[str, Any], list[StoredTensor]]:
    with path.open("rb") as file:
        _check_start(file.read(64))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(data)
            cursor.take(4)
            _check_version(cursor.integer(4))
            tensor_count = cursor.integer(8)
            values = _values(cursor, cursor.integer(8))
            alignment = Metadata(values, "general.").integer("alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
            return values, _tensors(cursor, tensor_count, alignment, path)


def _read_part(paths: list[Path], number: int) -> tuple[dict[str, Any], list[StoredTensor]]:
    try:
        values, tensors = _read_one(paths[number])
    except BadFileError as error:
        if len(paths) > 1:
            raise BadFileError(f"in its part {paths[number].name}, {error}") from error
        raise
    split = Metadata(values, "split.")
    found = split.integer("no", 0, least=0) + 1, split.integer("count", 1, least=0) or 1
    if found != (number + 1, len(paths)):
        name = f"NAME-{found[0]:05}-of-{found[1]:05}.gguf"
        raise BadFileError(f"{paths[number].name} is part {found[0]} of {found[1]}, and must be named {name}")
    return values, tensors


def read(paths: list[Path]) -> Contents:
    """`paths` are all the parts of a split file, in order. The first has the settings."""
    parts = [_read_part(paths, number) for number in range(len(paths))]
    contents = Contents(parts[0][0], {})
    for tensor in itertools.chain.from_iterable(tensors for _, tensors in parts):
        if contents.tensors.setdefault(tensor.name, tensor) is not tensor:
            raise BadFileError(f"it has the tensor {shown(tensor.name)} twice")
    count = len(contents.tensors)
    claimed = Metadata(contents.values, "split.").integer("tensors.count", count, least=0)
    if claimed != count:
        raise BadFileError(
            f"its parts have {count:,} tensors, and should have {claimed:,}: they are of different files"
        )
    return contents
