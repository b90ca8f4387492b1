"""The options that say which model to load, and how."""

import argparse
import contextlib
import gc
import re
import sys
from collections.abc import Iterator
from typing import Any

import pkc
from pkc.terminal import BACKENDS


def size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512MB or 4GiB")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a GGUF file, or a transformers name or folder")
    group = parser.add_argument_group("the model")
    group.add_argument("--filename", help="the GGUF file in a folder or a repository that has several")
    group.add_argument("--quantize", metavar="FORMAT", help="Q8_0, Q4_0, Q4_1, Q5_0 or Q5_1, for float weights")
    group.add_argument("--dtype", default="auto", help="float32, bfloat16 or float16 (default: the checkpoint's)")
    group.add_argument("--draft", metavar="MODEL", help="a smaller model that guesses tokens ahead")
    group.add_argument("--no-speculation", action="store_true", help="guess no tokens ahead")
    group.add_argument("--cache", type=size, metavar="SIZE", help="the most memory for keys and values, such as 4GB")
    group.add_argument("--threads", type=int, help="(default: one for each core)")
    group.add_argument("--backend", choices=["auto", *BACKENDS[:-1]], default="auto")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Ends the command with one line, for an error that its arguments have caused."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, OSError, ArithmeticError, ModuleNotFoundError) as error:
        print(f"pkc: {error}", file=sys.stderr)
        raise SystemExit(2) from None


@contextlib.contextmanager
def loading(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Gives the keywords of `LLM`. The libraries make millions of objects that stay, which no collection need walk."""
    gc.disable()
    try:
        with explained():
            if options.threads is not None:
                pkc.set_num_threads(options.threads)
            same = {name: getattr(options, name) for name in ("quantize", "draft", "filename", "dtype", "backend")}
            yield same | {"cache_bytes": options.cache, "speculate": not options.no_speculation}
        gc.freeze()
    finally:
        gc.enable()
