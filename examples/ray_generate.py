"""Spreads a file of prompts over Ray's workers. The output is byte for byte that of one process, even if a worker dies.

    pip install ".[llm]" ray
    python examples/ray_generate.py HuggingFaceTB/SmolLM2-135M examples/lighthouse.txt one.jsonl --workers 0
    python examples/ray_generate.py HuggingFaceTB/SmolLM2-135M examples/lighthouse.txt many.jsonl --workers 2 --kill-one
    cmp one.jsonl many.jsonl

Each line that is not blank is a prompt, and its seed is its line's number. RAY_ADDRESS names a cluster, on which
every machine needs the model.
"""

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pkc
from pkc.llm import LLM

Batch = list[tuple[int, str]]


class Worker:
    def __init__(self, model: str, max_tokens: int, threads: int) -> None:
        pkc.set_num_threads(threads)
        self.llm, self.max_tokens = LLM(model), max_tokens

    def answer(self, batch: Batch) -> str:
        seeds, prompts = zip(*batch, strict=True)
        replies = [
            dataclasses.asdict(each) for each in self.llm.generate(prompts, seed=seeds, max_tokens=self.max_tokens)
        ]
        for reply in replies:
            del reply["cached_tokens"]  # which alone tells how the work went
        return "".join(
            json.dumps({"prompt": prompt} | reply) + "\n" for prompt, reply in zip(prompts, replies, strict=True)
        )


def on_ray(options: argparse.Namespace, batches: list[Batch]) -> Iterator[str]:
    import ray

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init()
    # A retry is safe, since whoever does a batch again gives the same replies.
    kind: Any = ray.remote(Worker).options(num_cpus=options.threads, max_restarts=3, max_task_retries=3)
    workers = [kind.remote(options.model, options.max_tokens, options.threads) for _ in range(options.workers)]
    answers = [workers[number % len(workers)].answer.remote(batch) for number, batch in enumerate(batches)]
    for number, answer in enumerate(answers):
        yield ray.get(answer)
        if options.kill_one and number == 0:
            unfinished = ray.wait(answers[:: len(workers)], num_returns=len(answers[:: len(workers)]), timeout=0)[1]
            ray.kill(workers[0], no_restart=False)
            print(f"Killed a worker, which had {len(unfinished)} batches left", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("output", type=Path, help="a new file")
    parser.add_argument("--workers", type=int, default=2, help="0 runs in this process, without Ray")
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--batch", type=int, default=2, help="the prompts of one task")
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--kill-one", action="store_true", help="kill a worker after its first batch")
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output} exists already")
    if os.path.exists(options.model):
        options.model = os.path.abspath(options.model)  # a worker may start in another folder
    lines = options.prompts.read_text("utf-8-sig").split("\n")
    prompts = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    batches = [prompts[start : start + options.batch] for start in range(0, len(prompts), options.batch)]
    if options.workers:
        answers = on_ray(options, batches)
    else:
        answers = map(Worker(options.model, options.max_tokens, options.threads).answer, batches)
    options.output.write_text("".join(answers))


if __name__ == "__main__":
    main()
