"""Each stage's commands, the most telling first. The tests and the timings take their ops from pkc's contracts."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from gpu_report.settings import Settings

Command = list[str]


@dataclass(frozen=True)
class Stage:
    about: str
    seconds: int  # its share of the time
    commands: Callable[[Settings], list[Command]]  # which run side by side
    environment: dict[str, str] = field(default_factory=dict)
    last_lines: int = 1  # that the summary repeats
    is_needed: bool = False  # by all the later ones


def _build(settings: Settings) -> list[Command]:
    options = ["--no-build-isolation", "--no-deps", "--verbose", *["--dry-run"] * settings.dry_run]
    return [[sys.executable, "-m", "pip", "install", *options, "."]]


def _pytest(settings: Settings, names: str, workers: int, only: str = "") -> Command:
    conditions = [f"({each})" for each in (only, " or ".join(settings.ops)) if each]
    options = ["--verbose", "--tb=short", f"--numprocesses={workers}", "--override-ini=faulthandler_timeout=30"]
    options += ["-p", "no:cacheprovider", "-p", "gpu_report.pytest_plugin"]
    files = [f"tests/{name}.py" for name in names.split()]
    return [sys.executable, "-m", "pytest", *options, "-k", " and ".join(conditions), *files]


def _tests(names: str, only: str = "", most_workers: int = 12) -> Callable[[Settings], list[Command]]:
    """Each worker has a context on the GPU, so there are not too many."""

    def commands(settings: Settings) -> list[Command]:
        workers = 0 if settings.dry_run else min(settings.cores, most_workers)
        return [_pytest(settings, names, workers, only.format(device=settings.device))]

    return commands


def _sanitizer(settings: Settings) -> list[Command]:
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not on the PATH")
        return []
    tests = _pytest(settings, "test_launch_shapes test_differential", 0, "no_launch_shape or dense_copy")
    options = ["--error-exitcode=1", "--kernel-name", "kns=pkc"]
    tools = ["memcheck", "racecheck", "synccheck"]
    return [["compute-sanitizer", f"--tool={tool}", *options, *tests] for tool in tools]


def _operators(settings: Settings) -> list[Command]:
    jobs = max(1, min(settings.cores // 2, 8))
    options = ["--settings=1", "--share=1", "exp"] if settings.dry_run else ["--gpu", f"--jobs={jobs}"]
    return [[sys.executable, "tools/check_operators.py", *options]]


def _module(name: str, *arguments: str) -> Callable[[Settings], list[Command]]:
    return lambda _: [[sys.executable, "-m", f"gpu_report.{name}", *arguments]]


_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
_AUTOGRAD_TESTS = "pytorch/test_functions pytorch/test_autograd pytorch/test_distributed pytorch/test_transforms"
_BLOCK_TESTS = "pytorch/test_reproducible_operators pytorch/test_operator_cases"
STAGES = {
    "build": Stage("installs pkc, built for this GPU", 80, _build, {"PKC_CUDA": "ON"}, is_needed=True),
    "ready": Stage("that pkc and PyTorch can use the GPU; it always runs", 5, _module("ready"), is_needed=True),
    "contracts": Stage(
        "bounds, invariants, hashes, launch shapes, known values, wide rows and shards",
        75,
        _tests("test_contracts test_launch_shapes test_values test_layer_values test_layouts test_shards test_axes"),
        _ONE_THREAD,
    ),
    "differential": Stage(
        "random calls against `scalar`",
        45,
        _tests("test_differential", "dense_copy"),
        _ONE_THREAD | {"PKC_TEST_DRAWS": "0.25"},
    ),
    "frameworks": Stage(
        "streams, graph capture, CuPy and JAX",
        30,
        _tests("pytorch/test_gpu test_jax", most_workers=6),
        _ONE_THREAD | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
    "sanitizer": Stage(
        "a few random calls under compute-sanitizer, if it is installed",
        40,
        _sanitizer,
        # PyTorch's pool of memory would hide an access past an array's end.
        _ONE_THREAD | {"PKC_TEST_DRAWS": "0.02", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    ),
    "exhaustive": Stage("every float32 input of the one-argument ops, against the CPU", 20, _module("exhaustive")),
    "speed": Stage("every op beside a copy and PyTorch", 45, _module("speed", "speed")),
    "shapes": Stage(
        "every launch shape for each width of row, and the best table", 40, _module("shapes"), last_lines=10
    ),
    "peers": Stage("the core ops beside torch.compile and Liger too", 95, _module("speed", "peers")),
    "models": Stage(
        "operators and small models inside `reproducible`", 20, _tests(_BLOCK_TESTS, "{device}"), _ONE_THREAD
    ),
    "operators": Stage("PyTorch's own samples of every operator there, against the CPU", 70, _operators),
    "autograd": Stage("pkc.torch, with its compiled forms", 40, _tests(_AUTOGRAD_TESTS, "{device}"), _ONE_THREAD),
}
