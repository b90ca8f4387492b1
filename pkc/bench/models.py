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

import pkc.torch
from pkc.bench import vision_and_audio
from pkc.bench.torch_peers import peak_on_host
from pkc.check_model.checks import threads
from pkc.torch.compile.gradients import WATCHED_CALLS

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
# A Llama so narrow that all its time goes to what lies between the kernels. It reads one token, so many times.
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 12, "num_attention_heads": 4}
TINY_CALLS = 100
UNCOMPILED, PEERS = ("unpatched", "patched"), ("inductor", "onnxruntime")

Way = tuple[Any, Callable[[], Any]]  # what it runs inside, and the work


def work_of(case: str, model: Any, tokens: Any, patched: bool = False, compiled: bool = False) -> Callable[[], Any]:
    if case in vision_and_audio.BUILDERS:
        return vision_and_audio.work_of(case, model, tokens)
    if case == "train":
        params = model.train().parameters()
        optimizer = pkc.torch.AdamW(params, lr=1e-5) if patched else torch.optim.AdamW(params, lr=1e-5, fused=True)

        def step() -> None:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step
    if case.startswith("decode"):
        options: dict[str, Any] = {
            "max_new_tokens": NEW_TOKENS,
            "min_new_tokens": NEW_TOKENS,
            "pad_token_id": 0,
            "do_sample": False,
        }
        # A cache of one size lets a compiled step keep its shapes.
        options |= {"cache_implementation": "static"} if compiled else {}
        return torch.inference_mode()(lambda: model.generate(tokens, attention_mask=torch.ones_like(tokens), **options))
    if case == "tiny":
        return torch.inference_mode()(lambda: [model(tokens)[0] for _ in range(TINY_CALLS)])
    return torch.inference_mode()(lambda: model(tokens)[0])


def _medians(ways: dict[str, Way], rounds: int) -> dict[str, Any]:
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
    if case == "tiny":
        config = transformers.AutoConfig.for_model("llama", vocab_size=20000, **TINY)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval(), (1, 1)
    name, rows, length = CASES[case]
    loader: Any = transformers.AutoModel if case == "embed" else transformers.AutoModelForCausalLM
    return loader.from_pretrained(name, dtype=dtype), (rows, length)


def _with_input(case: str, dtype: torch.dtype) -> tuple[Any, Any]:
    if case in vision_and_audio.BUILDERS:
        return vision_and_audio.built(case, dtype)
    model, shape = _model_of(case, dtype)
    return model, torch.randint(1000, 20000, shape, generator=torch.Generator().manual_seed(0))


def _twin(model: Any, patches: bool = False, **compiling: Any) -> Any:
    """It shares the model's weights, so that every way reads the same memory."""
    twin = copy.deepcopy(model, {id(param): param for param in model.parameters()})
    if patches:
        pkc.torch.patch(twin)
    if compiling:
        twin.forward = torch.compile(twin.forward, **compiling)
    return twin


def _ways_of(case: str, model: Any, tokens: Any, names: list[str]) -> dict[str, Way]:
    # Freezing lets Inductor pack the weights once.
    at_its_best = {} if case == "train" else {"freezing": True}
    changes: dict[str, dict[str, Any]] = {
        "unpatched": {},
        "patched": {"patches": True},
        "compiled": {"backend": "pkc"},
        "patched_compiled": {"patches": True, "backend": "pkc"},
        "inductor": {"backend": "inductor", "options": at_its_best},
    }
    ways: dict[str, Way] = {"stock": (contextlib.nullcontext(), work_of(case, model, tokens))}
    for name in [name for name in changes if name in names]:
        work = work_of(
            case, _twin(model, **changes[name]), tokens, "patches" in changes[name], "backend" in changes[name]
        )
        ways[name] = contextlib.nullcontext() if name == "inductor" else pkc.torch.reproducible(), work
    return ways


def _warm_up(case: str, ways: dict[str, Way]) -> dict[str, float]:
    """It returns the seconds that each of pkc's compiled ways spent on recording."""
    seconds = {}
    for name, (block, work) in ways.items():
        with block:
            calls = 2 + WATCHED_CALLS * (case == "train") if "compiled" in name else 1
            seconds[name] = sum(pkc.torch.explain(work).recording_seconds for _ in range(calls))
    return {name: each for name, each in seconds.items() if "compiled" in name}


def _peaks(case: str, model: Any, ways: dict[str, Way]) -> dict[str, int]:
    """In tensors, which a peer's own memory is not. Each block starts with no arena, so that counts."""
    weights = sum(param.nbytes for param in model.parameters())
    moments = {"train": 2, vision_and_audio.TRAINED: 1}.get(case, 0)
    peaks = {}
    for name, (block, work) in ways.items():
        # pkc's AdamW has at least float32.
        moment = max(weights, 4 * model.num_parameters()) if "patched" in name.split("_") else weights
        if name not in PEERS:
            with block:
                peaks[name] = weights + moments * moment + peak_on_host(work)
    return peaks


def measure(case: str, dtype: str, counts: list[int], rounds: int, names: list[str]) -> list[dict[str, Any]]:
    """`names` are of the ways to time besides stock PyTorch."""
    model, tokens = _with_input(case, getattr(torch, dtype))
    offered = UNCOMPILED if case in RECURRENT else ["unpatched"] if case in vision_and_audio.BUILDERS else names
    ways = _ways_of(case, model, tokens, [name for name in names if name in offered])
    peer = None
    if "onnxruntime" in names and case in CASES and case != "train" and dtype == "float32":
        from pkc.bench.onnx_models import Exported

        peer = Exported(model, tokens, NEW_TOKENS if case.startswith("decode") else 0, expected=ways["stock"][1]())
    cells = []
    peaks: dict[str, int] = {}
    for count in counts:
        if peer:
            ways["onnxruntime"] = (contextlib.nullcontext(), peer.work(count))
        torch.compiler.reset()  # each count has graphs of its own
        with threads(count):
            cell = {"case": case, "type": dtype, "threads": count, "recording_seconds": _warm_up(case, ways)}
            peaks = peaks or _peaks(case, model, ways)
            cells.append(cell | {"peak_bytes": peaks} | _medians(ways, rounds))
    return cells


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
