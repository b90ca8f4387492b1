"""Finds the files that a path, a folder or a repository on the Hugging Face Hub stands for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub

PART = re.compile(r"(.*)-\d{5}-of-(?!00000)(\d{5})(\.gguf)", re.IGNORECASE)
REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")


def _parts(name: str) -> list[str]:
    """Any part of a split file stands for them all."""
    match = PART.fullmatch(name)
    if match is None:
        return [name]
    stem, count, suffix = match.groups()
    return [f"{stem}-{number:05}-of-{count}{suffix}" for number in range(1, int(count) + 1)]


def _only_model(place: object, names: Iterable[str]) -> str:
    # An image model's projector lies beside it, and is no model itself.
    files = [name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower()]
    models = sorted({_parts(name)[0] for name in files})
    if not models:
        raise FileNotFoundError(f"{place} has no .gguf file")
    if len(models) > 1:
        raise ValueError(f"{place} has several GGUF files. Pass one as filename: {', '.join(models)}")
    return models[0]


def _on_this_machine(path: Path, filename: str | None) -> list[Path]:
    if path.is_dir():
        path /= filename or _only_model(path, [each.name for each in path.iterdir() if not each.name.startswith(".")])
    elif filename is not None and path.exists():
        raise ValueError(f"filename is for a folder or a repository, and {path} is a file")
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    paths = [path.with_name(name) for name in _parts(path.name)]
    for part in paths:
        if not part.is_file():
            raise FileNotFoundError(f"{path} is one of {len(paths)} parts, and {part.name} is missing")
    return paths


def _on_the_hub(repository: str, filename: str | None) -> list[Path]:
    filename = filename or _only_model(repository, huggingface_hub.list_repo_files(repository))
    return [Path(huggingface_hub.hf_hub_download(repository, name)) for name in _parts(filename)]


def find(source: str | os.PathLike[str], filename: str | None) -> list[Path]:
    """Only a string like `owner/name` that is no path here is a repository."""
    path = Path(source).expanduser()
    if isinstance(source, str) and REPOSITORY.fullmatch(source) and not path.exists():
        is_a_file_name = filename is None and source.lower().endswith(".gguf")
        if not is_a_file_name:
            return _on_the_hub(source, filename)
    return _on_this_machine(path, filename)
