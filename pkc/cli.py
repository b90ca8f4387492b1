"""The pkc command."""

import argparse
from collections.abc import Sequence

import pkc
from pkc import info, verify
from pkc.bench import command as bench


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pkc", description=pkc.__doc__)
    parser.add_argument("--version", action="version", version=f"pkc {pkc.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)
    for name, module in {"info": info, "verify": verify, "bench": bench}.items():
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
