"""Makes the GGUF files that both contenders load, with llama.cpp's own converter and quantiser."""

from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
from check_gguf.peer import Peer

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M"
# Those of Llama 3.2 1B.
WIDTH, INNER, LAYERS, HEADS, KEY_HEADS, HEAD_WIDTH = 2048, 8192, 16, 32, 8, 64


def _write_real(peer: Peer, path: Path) -> None:
    folder = huggingface_hub.snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    peer.convert([(None, [folder, "--outtype", "f16", "--outfile", str(path)])])


def _write_random(peer: Peer, path: Path) -> None:
    vocabulary = gguf.GGUFReader(peer.source / "models/ggml-vocab-llama-bpe.gguf").fields
    writer = gguf.GGUFWriter(path, "llama")
    for key, field in vocabulary.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[1] if field.types[1:] else None)
    writer.add_block_count(LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_rope_dimension_count(HEAD_WIDTH)
    writer.add_rope_freq_base(500_000)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens, keys = len(vocabulary["tokenizer.ggml.tokens"].data), KEY_HEADS * HEAD_WIDTH
    generator = np.random.default_rng(0)
    pool = (generator.standard_normal(tokens * WIDTH, np.float32) * 0.02).astype(np.float16)
    shapes = {"attn_q": (WIDTH, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH), "attn_output": (WIDTH, WIDTH)}
    shapes |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    writer.add_tensor("token_embd.weight", pool.reshape(tokens, WIDTH))
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, (outputs, inputs) in shapes.items():
            start = generator.integers(len(pool) - outputs * inputs)
            writer.add_tensor(f"blk.{layer}.{name}.weight", pool[start:][: outputs * inputs].reshape(outputs, inputs))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


MODELS = {"135m": _write_real, "1b": _write_random}


def make(peer: Peer, folder: Path, model: str, mix: str) -> None:
    """One that is there already is used again."""
    floats, path, unfinished = folder / f"{model}.F16.gguf", folder / f"{model}.{mix}.gguf", folder / "unfinished.gguf"
    if not path.exists():
        if not floats.exists():
            MODELS[model](peer, unfinished)
            unfinished.rename(floats)
        peer.quantize(floats, unfinished, mix).rename(path)
