"""Prints a language model's reply to a prompt."""

import argparse
import dataclasses
import json
import sys
import time
from typing import Any

from pkc.llm_commands.options import add_model_options, explained, loading

_OTHERS = 7  # the requests that run beside the prompt in a check


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("prompt", help="the text, or - to read it from standard input")
    parser.add_argument("--chat", action="store_true", help="take the prompt as a user's message")
    parser.add_argument("--system", metavar="TEXT", help="a system message to put before it, which implies --chat")
    parser.add_argument("--seed", type=int, help="(default: a new one, which is printed)")
    parser.add_argument("--max-tokens", type=int, default=256, help="(default: %(default)s)")
    parser.add_argument("--temperature", type=float, default=1.0, help="0 takes the likeliest token (default: 1)")
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float, default=1.0)
    parser.add_argument("--min-p", type=float, default=0.0)
    parser.add_argument("--stop", action="append", default=[], metavar="TEXT", help="it may be given several times")
    parser.add_argument("--ignore-eos", action="store_true", help="go on after the model's end token")
    parser.add_argument("--json", action="store_true", help="print the reply's tokens and log-probabilities too")
    parser.add_argument("--check", action="store_true", help="also ask among other requests and from the cache")


def _tokens_of(llm: Any, options: argparse.Namespace) -> Any:
    text = sys.stdin.buffer.read().decode("utf-8-sig") if options.prompt == "-" else options.prompt
    if not options.chat and options.system is None:
        return llm.encode(text)
    system = [] if options.system is None else [{"role": "system", "content": options.system}]
    return llm.encode_chat([*system, {"role": "user", "content": text}])


def _check(llm: Any, prompt: list[int], first: Any, settings: dict[str, Any]) -> bool:
    """The others are rotations of the prompt, so that it shares their steps and not their pages."""

    def show(way: str, replies: list[Any], start: float) -> bool:
        speed = sum(len(each.tokens) for each in replies) / (time.perf_counter() - start)
        verdict = "the same tokens and log-probabilities" if replies[-1] == first else "ANOTHER REPLY"
        print(f"{way.format(replies[-1].cached_tokens)}: {verdict}, {speed:.0f} tokens a second", file=sys.stderr)
        return bool(replies[-1] == first)

    start = time.perf_counter()
    is_same = show("again, with {} tokens from the cache", llm.generate([prompt], seed=first.seed, **settings), start)
    others = [prompt[number:] + prompt[:number] for number in range(1, _OTHERS + 1)]
    seeds = [*range(_OTHERS), first.seed]
    llm.clear_cache()
    start = time.perf_counter()
    return is_same & show(
        f"among {_OTHERS} other requests", llm.generate([*others, prompt], seed=seeds, **settings), start
    )


def run(options: argparse.Namespace) -> int:
    with loading(options) as keywords:
        from pkc.llm import LLM

        llm = LLM(options.model, **keywords)
    names = "max_tokens temperature top_k top_p min_p stop ignore_eos".split()  # noqa: SIM905
    settings = {name: getattr(options, name) for name in names}

    def show(number: int, text: str) -> None:
        print(text, end="", flush=True)

    with explained():
        prompt = _tokens_of(llm, options)
        start = time.perf_counter()
        (reply,) = llm.generate([prompt], seed=options.seed, on_text=None if options.json else show, **settings)
        speed = len(reply.tokens) / (time.perf_counter() - start)
        print(
            json.dumps(dataclasses.asdict(reply) | {"fingerprint": llm.fingerprint}) if options.json else "", flush=True
        )
        print(f"seed {reply.seed}: {len(reply.tokens)} tokens, {speed:.0f} a second", file=sys.stderr)
        return int(options.check and not _check(llm, prompt, reply, settings))
