"""A file's settings, each checked as it is taken, so that those which nothing took can be refused."""

import math
from typing import Any

import numpy as np

REQUIRED: Any = object()


class BadFileError(ValueError):
    """Its message continues "cannot load FILE: "."""


def shown(value: object) -> str:
    text = repr(value.tolist() if isinstance(value, np.ndarray) and value.size < 100 else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


class Metadata:
    """The keys that start with `prefix`, without it."""

    def __init__(self, values: dict[str, Any], prefix: str) -> None:
        self.prefix = prefix
        self.values = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
        self.taken: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def wrong(self, key: str, wanted: str) -> BadFileError:
        return BadFileError(f"its {self.prefix}{key} is {shown(self.values[key])}, and must be {wanted}")

    def _take(self, key: str, default: Any, is_right: bool, wanted: str) -> Any:
        self.taken.add(key)
        if key not in self.values:
            if default is REQUIRED:
                raise BadFileError(f"it lacks the setting {self.prefix}{key}")
            return default
        if not is_right:
            raise self.wrong(key, wanted)
        return self.values[key]

    def integer(self, key: str, default: Any = REQUIRED, least: int = 1, most: int = 2**31 - 1) -> Any:
        value = self.values.get(key)
        is_right = type(value) is int and least <= value <= most
        return self._take(key, default, is_right, f"a whole number from {least:,} to {most:,}")

    def number(self, key: str, default: Any = REQUIRED) -> Any:
        value = self.values.get(key)
        is_right = isinstance(value, int | float) and 0 <= value < math.inf
        value = self._take(key, default, is_right, "a finite number that is not negative")
        return None if value is None else float(value)

    def positive(self, key: str, default: Any = REQUIRED) -> Any:
        value = self.number(key, default)
        if value == 0:
            raise self.wrong(key, "positive")
        return value

    def flag(self, key: str, default: bool) -> Any:
        return self._take(key, default, type(self.values.get(key)) is bool, "true or false")

    def text(self, key: str, default: Any = REQUIRED) -> Any:
        return self._take(key, default, type(self.values.get(key)) is str, "a string")

    def texts(self, key: str) -> Any:
        return self._take(key, REQUIRED, type(self.values.get(key)) is list, "an array of strings")

    def array(self, key: str, length: int | None, default: Any = REQUIRED) -> Any:
        value = self.values.get(key)
        is_right = isinstance(value, np.ndarray) and length in (None, len(value))
        return self._take(key, default, is_right, f"an array of {length or 'some'} numbers")

    def allow_only(self, key: str, value: object) -> None:
        """For a setting that pkc does not implement, with the value at which it changes nothing."""
        found = self.values.get(key)
        self._take(key, None, np.isscalar(found) and found == value, f"{value!r}, as pkc implements nothing else")

    def refuse_the_rest(self) -> None:
        for key in sorted(self.values.keys() - self.taken):
            setting = f"{self.prefix}{key} = {shown(self.values[key])}"
            raise BadFileError(f"it sets {setting}, which pkc does not implement, and which may change the results")
