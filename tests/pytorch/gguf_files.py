"""The stored GGUF files, which llama.cpp's converter made, and changed copies. tools/check_gguf writes them."""

import json
from pathlib import Path

import gguf
import numpy as np
import torch

STORED = Path(__file__).parent / "stored/gguf"
FAMILIES = sorted(path.stem for path in STORED.glob("*.gguf"))
EXPECTED = json.loads((STORED / "expected.json").read_text())
INPUTS = torch.tensor([EXPECTED["inputs"]])
Format = gguf.GGMLQuantizationType
_TYPES = {bool: "BOOL", int: "INT32", float: "FLOAT32", str: "STRING", list: "ARRAY"}


def stored(family):
    return STORED / f"{family}.gguf"


def contents(family):
    """Its settings, and each tensor's bytes and format."""
    reader = gguf.GGUFReader(stored(family))
    values = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    return values, {each.name: (np.array(each.data), each.tensor_type) for each in reader.tensors}


def floats(values):
    return np.asarray(values, np.float32), Format.F32


def converted(tensor, to):
    return gguf.quantize(gguf.dequantize(*tensor), to), to


def changed(folder, family, values=None, tensors=None, to=None, **options):
    """A copy, without what is given as None, and with its matrices in the format `to`."""
    old_values, old_tensors = contents(family)
    values = old_values | (values or {})
    writer = gguf.GGUFWriter(folder / "model.gguf", values.pop("general.architecture"), **options)
    for key, value in values.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType[_TYPES[type(value)]])
    for name, tensor in (old_tensors | (tensors or {})).items():
        if tensor is not None:
            data, kind = tensor if to is None or tensor[1] == Format.F32 else converted(tensor, to)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"


@torch.no_grad()
def logits(model):
    return model(INPUTS).logits[0]
