"""The process that times one case of `pkc bench-models`."""

import contextlib
import copy
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

import pkc.torch
from pkc.bench.torch_peers import peak_on_host
from pkc.check_model.checks import threads

MINILM, SMOLLM, DISTILGPT2 = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-135M",
    "distilbert/distilgpt2",
)
# A model, and the sequences and tokens of its input.
CASES = {
    "embed": (MINILM, 16, 128),
    "prefill": (SMOLLM, 1, 256),
    "decode_1": (SMOLLM, 1, 1),
    "decode_8": (SMOLLM, 8, 1),
    "train": (DISTILGPT2, 2, 256),
}
NEW_TOKENS = 24
# Four layers of each of these, with random weights, read a prompt. They are sized like small published models.
RECURRENT: dict[str, dict[str, Any]] = {
    "mamba": {"hidden_size": 768},
    "mamba2": {"hidden_size": 768, "num_heads": 24, "n_groups": 1},
    "falcon_h1": {"hidden_size": 1024, "intermediate_size": 2048, "num_attention_heads": 8, "num_key_value_heads": 2}
    | {"head_dim": 64, "mamba_d_ssm": 1536, "mamba_n_heads": 24, "mamba_d_state": 128, "mamba_chunk_size": 128},
    "granitemoehybrid": {"hidden_size": 768, "shared_intermediate_size": 2048, "num_local_experts": 0}
    | {"num_attention_heads": 12, "mamba_n_heads": 48, "mamba_d_state": 128}
    | {"layer_types": [*["linear_attention"] * 3, "full_attention"]},
    "qwen3_5_text": {"hidden_size": 1024, "intermediate_size": 3584, "num_attention_heads": 8, "num_key_value_heads": 2}
    | {"linear_num_value_heads": 16},
}
PROMPT = (1, 512)


def work_of(case: str, model: Any, tokens: Tensor, patched: bool = False) -> Callable[[], Any]:
    if case == "train":
        params = model.train().parameters()
        optimizer = pkc.torch.AdamW(params, lr=1e-5) if patched else torch.optim.AdamW(params, lr=1e-5, fused=True)

        def step() -> None:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step
    if case.startswith("decode"):
        options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "pad_token_id": 0, "do_sample": False}
        return torch.inference_mode()(lambda: model.generate(tokens, attention_mask=torch.ones_like(tokens), **options))
    return torch.inference_mode()(lambda: model(tokens)[0])


def _medians(ways: dict[str, tuple[Any, Callable[[], Any]]], rounds: int) -> dict[str, Any]:
    """The ways take turns. A ratio is the median of the rounds' own, since a shared machine drifts."""
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(rounds + 1):
        for way, (block, work) in ways.items():
            with block:
                gc.collect()  # or one way would pay for what another left
                start = time.perf_counter()
                work()
                times[way].append(time.perf_counter() - start)
    seconds = {way: statistics.median(each[1:]) for way, each in times.items()}
    pairs = {way: zip(times["stock"][1:], each[1:], strict=True) for way, each in times.items()}
    return {"seconds": seconds, "ratios": {way: statistics.median(a / b for a, b in pairs[way]) for way in ways}}


def _model_of(case: str, dtype: torch.dtype) -> tuple[Any, Sequence[int]]:
    """With the shape of its input."""
    if case in RECURRENT:
        config = transformers.AutoConfig.for_model(case, num_hidden_layers=4, vocab_size=20000, **RECURRENT[case])
        return transformers.AutoModel.from_config(config, dtype=dtype).eval(), PROMPT
    name, rows, length = CASES[case]
    loader: Any = transformers.AutoModel if case == "embed" else transformers.AutoModelForCausalLM
    return loader.from_pretrained(name, dtype=dtype), (rows, length)


def measure(case: str, dtype: str, counts: list[int], rounds: int, with_onnx: bool) -> list[dict[str, Any]]:
    model, shape = _model_of(case, getattr(torch, dtype))
    # The two share their weights, so that they read the same memory.
    patched = copy.deepcopy(model, {id(param): param for param in model.parameters()})
    pkc.torch.patch(patched)
    tokens = torch.randint(1000, 20000, shape, generator=torch.Generator().manual_seed(0))
    stock = work_of(case, model, tokens)
    ways: dict[str, tuple[Any, Callable[[], Any]]] = {
        "stock": (contextlib.nullcontext(), stock),
        "unpatched": (pkc.torch.reproducible(), stock),
        "patched": (pkc.torch.reproducible(), work_of(case, patched, tokens, patched=True)),
    }
    weights = sum(param.nbytes for param in model.parameters())
    peaks = {}
    for way, (block, work) in ways.items():
        with block:
            work()
            moment = (
                max(weights, 4 * model.num_parameters()) if way == "patched" else weights
            )  # pkc's AdamW has at least float32
            peaks[way] = weights + 2 * moment * (case == "train") + peak_on_host(work)

    peer = None
    if with_onnx and case in CASES and case != "train" and dtype == "float32":
        from pkc.bench.onnx_models import Exported

        peer = Exported(model, tokens, NEW_TOKENS if case.startswith("decode") else 0, expected=stock())
    cells = []
    for count in counts:
        if peer:
            ways["onnxruntime"] = (contextlib.nullcontext(), peer.work(count))
        with threads(count):
            cells.append({"case": case, "type": dtype, "threads": count, "peak_bytes": peaks} | _medians(ways, rounds))
    return cells


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
