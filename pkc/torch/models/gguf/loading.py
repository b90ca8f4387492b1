"""`load_gguf`, which imports transformers and gguf only when it is called."""

import os
import warnings
from typing import Any


def load_gguf(path_or_repository: str | os.PathLike[str], filename: str | None = None) -> tuple[Any, Any]:
    """Loads a GGUF file as a transformers model whose weights stay packed, and its tokenizer.

    The model is in float32, in evaluation mode and on the CPU. The families are Llama, Mistral, Mixtral, Qwen 2 and 3,
    Qwen3-MoE, Gemma 2 and 3, and Phi-3. Tensors in a format that `pkc.QuantizedWeight` lacks are expanded to float32,
    and a warning says which. Nothing in the file is executed. It needs the `gguf` extra.

    It takes a file, any part of a split file, a folder, or a repository on the Hugging Face Hub. `filename` names the
    file in a folder or a repository that has several. A file that is damaged, or that has an architecture, a setting
    or a tensor that pkc does not implement, is a ValueError.
    """
    try:
        from pkc.torch.models.gguf import building, metadata, sources, weights
    except ModuleNotFoundError as error:
        message = f"load_gguf needs {error.name}: install pkc with its `gguf` extra"
        raise ModuleNotFoundError(message, name=error.name) from error
    paths = sources.find(path_or_repository, filename)
    notes: list[str] = []
    try:
        model, slots, tokenizer = building.prepare(paths, notes)
        for note in notes:
            warnings.warn(f"{paths[0].name}: {note}", stacklevel=2)
        weights.fill(model, slots)
    except metadata.BadFileError as error:
        raise ValueError(f"cannot load {paths[0]}: {error}") from None
    return model, tokenizer
