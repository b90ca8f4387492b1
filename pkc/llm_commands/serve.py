"""Serves a language model over HTTP, with OpenAI's interface."""

import argparse
import logging
import os
import signal
import socket
import sys
from pathlib import Path

from pkc.llm_commands.options import add_model_options, loading


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs a key")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument("--api-key", metavar="KEY", help="(default: PKC_API_KEY, which other users cannot see)")
    parser.add_argument("--name", help="what requests call the model (default: the name of its file or repository)")
    parser.add_argument("--queue", type=int, default=256, help="the most replies under way (default: %(default)s)")
    parser.add_argument(
        "--grace",
        type=int,
        default=600,
        metavar="SECONDS",
        help="for replies to finish after SIGTERM (default: %(default)s)",
    )


def _key_of(options: argparse.Namespace) -> str | None:
    key = os.environ.get("PKC_API_KEY") if options.api_key is None else options.api_key
    if key is not None and not key.strip():
        raise ValueError("the API key must not be empty")
    return key and key.strip()


def _names_of(options: argparse.Namespace) -> list[str]:
    """The first is shown to clients, who need not learn where the file lies."""
    path = Path(options.model).expanduser()
    own = [path.absolute().name, path.absolute().stem] if path.exists() else []
    return [name for name in (options.name, *own, options.model) if name]


def _is_news(record: logging.LogRecord) -> bool:
    """A stop that cuts replies short logs one line, and needs no traceback for each."""
    return "CancelledError" not in (str(record.exc_info[0]) if record.exc_info else record.getMessage())


def run(options: argparse.Namespace) -> int:
    with loading(options) as keywords:
        from pkc.llm.engine import Engine

        # isort: split
        import uvicorn

        from pkc.llm.server import app, guards

        key = _key_of(options)
        if key is None and not guards.is_loopback(options.host):
            raise ValueError(f"other machines could reach {options.host!r}, so it needs --api-key or PKC_API_KEY")
        if options.queue < 1:
            raise ValueError(f"--queue must be at least 1, got {options.queue}")
        # Before the model loads, so that a port that is taken is found at once. Early requests wait.
        is_six = ":" in options.host
        listener = socket.create_server(
            (options.host, options.port), family=socket.AF_INET6 if is_six else socket.AF_INET
        )
        names = _names_of(options)
        application = app.make_app(Engine(options.model, **keywords), names, key, options.queue)
    # uvicorn raises the signal again once the running replies have finished.
    signal.signal(signal.SIGTERM, lambda *unused: sys.exit(0))
    address = f"{f'[{options.host}]' if is_six else options.host}:{listener.getsockname()[1]}"
    print(f"Serving {names[0]} at http://{address}/v1", file=sys.stderr, flush=True)
    config = uvicorn.Config(application, access_log=False, log_level="warning", timeout_graceful_shutdown=options.grace)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    uvicorn.Server(config).run([listener])
    return 0
