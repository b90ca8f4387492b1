"""Runs a Python program, unchanged, inside pkc.torch.reproducible()."""

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from pkc.terminal import require

STARTUP = Path(__file__).with_name("startup")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--backend NAME] [--allow A,B] (script.py | -m module) [ARGS ...]"
    parser.add_argument("--backend", default="auto", type=str.lower, metavar="NAME", help="for tensors on the host")
    parser.add_argument("--allow", action="append", default=[], metavar="A,B", help="operators not to refuse")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script to run, and its arguments")
    parser.set_defaults(fail=parser.error)


def _program(options: argparse.Namespace) -> list[str]:
    """As Python takes it. argparse puts what follows a `--` in `script`, even after a module."""
    if options.module:
        return ["-m", *options.module, *options.script]
    script: list[str] = options.script[1:] if options.script[:1] == ["--"] else options.script
    if not script:
        options.fail("give a script, or -m and a module")
    if not os.path.exists(script[0]):
        options.fail(f"there is no script {script[0]!r}; for a module, put -m before its name")
    return ["--", *script]


def _check_block(options: argparse.Namespace, allow: list[str]) -> None:
    """Before the program has done anything. Only PyTorch knows its operators, and it is slow to import."""
    if importlib.util.find_spec("torch") is None:
        options.fail("PyTorch is not installed: install pkc's `torch` extra")
    try:
        require([options.backend])
        if allow:
            importlib.import_module("pkc.torch").reproducible(options.backend, allow)
    except ValueError as error:
        options.fail(str(error))


def run(options: argparse.Namespace) -> NoReturn:
    """The program takes this process's place, so its signals and its exit status are its own.

    The block travels in the environment, and so reaches the workers that torchrun or another launcher starts.
    """
    program = _program(options)
    allow = [name for names in options.allow for name in names.replace(",", " ").split()]
    _check_block(options, allow)
    os.environ["PKC_RUN"] = json.dumps({"backend": options.backend, "allow": allow})
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    os.execv(sys.executable, [sys.executable, *program])
