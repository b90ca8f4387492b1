"""pkc as a contender, which answers the lines that peer.cpp does."""

import random
import sys
import time

import pkc
from pkc.llm import LLM

PROMPT, CONTEXT, DECODED, BATCH = 512, 2048, 32, 8


def main(path: str) -> None:
    llm = LLM(path, speculate=False)

    def drawn(count: int) -> list[int]:
        return random.choices(range(len(llm.tokenizer)), k=count)

    context = drawn(CONTEXT)
    for line in sys.stdin:
        work, threads, _ = line.split()
        pkc.set_num_threads(int(threads))
        prompts = {"prompt": [drawn(PROMPT)], "decode_2048": [context + drawn(1)]}.get(work)
        prompts = prompts or [drawn(1) for _ in range(BATCH if work == "decode_8" else 1)]
        count = 1 if work == "prompt" else DECODED
        start = time.perf_counter()
        llm.generate(prompts, max_tokens=count, temperature=0, ignore_eos=True)
        tokens = PROMPT if work == "prompt" else len(prompts) * count
        print(tokens / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
