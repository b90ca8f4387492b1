"""Keeps `pkc serve` busy with many clients, and checks that no reply is lost or changed, and that memory stays flat.

    python tools/soak_server.py MODEL [--clients 64] [--minutes 10] [OPTIONS OF pkc serve ...]

It needs Linux, and the `test` extra. Half of the requests are new, and a tenth of the streams are abandoned.
"""

import argparse
import asyncio
import collections
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import openai

WORDS = "the keeper climbed stairs lamp rain ship harbour night morning stone wind gull rope and of in a".split()  # noqa: SIM905
REPEATED = 100  # the requests that come again and again
MOST_GROWTH = 1.02  # of memory, over the second half


def _request(number: int) -> dict[str, Any]:
    drawn = random.Random(number)
    prompt = " ".join(drawn.choices(WORDS, k=drawn.randrange(1, 120)))
    return {"prompt": prompt, "seed": number, "max_tokens": drawn.randrange(1, 48), "logprobs": 0}


async def _client(api: Any, model: str, end: float, known: dict[int, Any], counts: collections.Counter[str]) -> None:
    while time.monotonic() < end:
        number = random.randrange(random.choice([REPEATED, 2**31]))
        if random.random() < 0.5:
            choices = (await api.completions.create(model=model, **_request(number))).choices
        else:
            async with await api.completions.create(model=model, stream=True, **_request(number)) as stream:
                if random.random() < 0.1:
                    counts["abandoned"] += 1
                    continue
                choices = [chunk.choices[0] async for chunk in stream]
        reply = "".join(each.text for each in choices), [x for each in choices for x in each.logprobs.token_logprobs]
        counts["replies"] += 1
        counts["tokens"] += len(reply[1])
        counts["lost"] += choices[-1].finish_reason is None
        counts["compared"] += number in known
        counts["changed"] += known.setdefault(number, reply) != reply


async def _soak(url: str, pid: int, clients: int, minutes: float) -> bool:
    api = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0)
    model = (await api.models.list()).data[0].id
    counts: collections.Counter[str] = collections.Counter()
    known: dict[int, Any] = {}
    end, sizes = time.monotonic() + 60 * minutes, []
    work = asyncio.gather(*[_client(api, model, end, known, counts) for _ in range(clients)])
    for _ in range(10):
        await asyncio.wait([work], timeout=6 * minutes)
        sizes.append(int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024)
        print(f"{sizes[-1] / 1e6:.0f} MB, {dict(counts)}", flush=True)
    await work
    print(dict(counts))
    return not counts["lost"] and not counts["changed"] and sizes[-1] <= MOST_GROWTH * sizes[4]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--minutes", type=float, default=10)
    options, others = parser.parse_known_args()
    command = [sys.executable, "-m", "pkc", "serve", "--port=0", *others]
    server: Any = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving"))
        passed = asyncio.run(_soak(url, server.pid, options.clients, options.minutes))
    finally:
        server.terminate()
        print(server.stderr.read(), end="")
    return int(server.wait() or not passed)


if __name__ == "__main__":
    sys.exit(main())
