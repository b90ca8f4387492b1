"""What looking up the prompt gains on a reply that copies it, and what it costs on one that does not."""

import statistics
import time
from pathlib import Path
from typing import Any

from check_gguf.texts import PROSE

import pkc

TOKENS = 192
TASKS = {
    "copy": (f"{PROSE[:1200]}\n\nHere is that text again:\n\n{PROSE[:100]}", 0),
    "invent": ("The keeper climbed the stairs", 1),
}


def gains(path: Path, counts: list[int], rounds: int) -> list[dict[str, Any]]:
    """Each task has a temperature. Its prompt comes from the cache, so only decoding is timed."""
    from pkc.llm import LLM

    plain, guessing = LLM(path, speculate=False), LLM(path)
    cells = []
    for task, (prompt, temperature) in TASKS.items():
        for threads in dict.fromkeys(counts):
            pkc.set_num_threads(threads)
            speeds: dict[str, list[float]] = {"plain": [], "guessing": []}
            replies = []
            for _ in range(1 + rounds):
                for llm, own in zip((plain, guessing), speeds.values(), strict=True):
                    start = time.perf_counter()
                    replies += llm.generate(
                        [prompt], max_tokens=TOKENS, temperature=temperature, seed=0, ignore_eos=True
                    )
                    own.append(TOKENS / (time.perf_counter() - start))
            if replies.count(replies[0]) != len(replies):
                raise RuntimeError(f"speculation changed the reply to {task}")
            cells.append(
                {"task": task, "threads": threads} | {way: statistics.median(own[1:]) for way, own in speeds.items()}
            )
    return cells
