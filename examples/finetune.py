"""Fine-tunes a language model for a few steps, stock beside patched, and compares loss, step time and peak memory."""

import argparse
import contextlib
import functools
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure

import pkc.torch

DEVICE = "cuda" if torch.cuda.is_available() and "cuda" in pkc.backends() else "cpu"


@functools.cache
def trainer(name: str, variant: str) -> tuple[Any, torch.optim.Optimizer]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.to(DEVICE).train()
    if variant != "stock":
        print(f"{variant}:\n{pkc.torch.patch(model, fused_loss=variant == 'fused')}", flush=True)
    return model, torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)


def step(name: str, variant: str, batch: list[list[int]]) -> tuple[float, float, int]:
    """The loss, the seconds taken, and the peak memory so far in bytes."""
    model, optimizer = trainer(name, variant)
    tokens, start = torch.tensor(batch, device=DEVICE), time.perf_counter()
    loss = model(tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    value, seconds = loss.item(), time.perf_counter() - start
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return value, seconds, torch.cuda.max_memory_allocated() if DEVICE == "cuda" else resident


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", nargs="?", type=Path, default=Path(__file__).with_name("lighthouse.txt"), help="a UTF-8 file"
    )
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=256, help="tokens in a sequence")
    parser.add_argument("--fused", action="store_true", help="also train with fused_loss=True")
    parser.add_argument("--plot", type=Path, default=Path("finetune.png"))
    options = parser.parse_args()
    try:
        text = options.text.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(text, verbose=False)["input_ids"]
    length = min(options.length, len(tokens), tokenizer.model_max_length)
    if length < 2 or min(options.steps, options.batch) < 1:
        parser.error("it takes at least two tokens, one step and one sequence")
    starts = torch.randint(
        len(tokens) - length + 1, (options.steps, options.batch), generator=torch.Generator().manual_seed(0)
    )

    # Each variant has a process, so that its peak memory is its own. They take turns, so that timings are comparable.
    history: dict[str, list[tuple[float, float, int]]] = {
        name: [] for name in ["stock", "patched"] + ["fused"] * options.fused
    }
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for name in history
        }
        for number, row in enumerate(starts.tolist(), 1):
            for name, worker in workers.items():
                history[name].append(
                    worker.submit(step, options.model, name, [tokens[i : i + length] for i in row]).result()
                )
            latest = ", ".join(f"{name} {steps[-1][0]:.3f}" for name, steps in history.items())
            print(f"step {number} of {options.steps}: {latest}", flush=True)

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="loss", title=f"{options.model}, {options.batch} x {length} tokens")
    for name, steps in history.items():
        losses, seconds, peaks = zip(*steps, strict=True)
        print(f"{name}: {statistics.median(seconds[1:] or seconds):.3f} s a step, peak memory {peaks[-1] >> 20:,} MiB")
        axes.plot(range(1, len(losses) + 1), losses, marker=".", label=name)
    axes.legend()
    figure.savefig(options.plot)
    print(f"The loss curves are in {options.plot}. They differ a little, because the dropout masks do.")


if __name__ == "__main__":
    main()
