"""The pkc command."""

import argparse
from collections.abc import Sequence

import pkc
from pkc import info, verify
from pkc.bench import command as bench
from pkc.bench import models_command as bench_models
from pkc.check_model import command as check_model
from pkc.llm_commands import generate, serve
from pkc.run import command as run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pkc", description=pkc.__doc__)
    parser.add_argument("--version", action="version", version=f"pkc {pkc.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)
    modules = {
        "generate": generate,
        "serve": serve,
        "run": run,
        "check-model": check_model,
        "info": info,
        "verify": verify,
        "bench": bench,
        "bench-models": bench_models,
    }
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_options(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except pkc.BackendUnavailableError as error:
        parser.exit(2, f"pkc: {error}\n")
    except KeyboardInterrupt:
        return 130
