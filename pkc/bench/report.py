"""The benchmark's table and plot, from the cells of its JSON report."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pkc.bench.earlier import cell_of
from pkc.bench.measure import ARENA, PEERS
from pkc.bench.workloads import WORKLOADS, Cell
from pkc.terminal import table

Cells = Sequence[dict[str, Any]]
Earlier = dict[Cell, dict[str, Any]]
LEFT_OUT = "left out: it cannot be held to AVX2"


def fastest_peer(cell: dict[str, Any]) -> str | None:
    return min((name for name in cell["seconds"] if name in PEERS), key=cell["seconds"].get, default=None)


def speedup(cell: dict[str, Any]) -> float:
    return float(cell["seconds"].get(fastest_peer(cell), math.nan) / cell["seconds"]["pkc"])


def errors_of_loss(cell: dict[str, Any]) -> str:
    """pkc's and the fastest peer's, where that wins."""
    errors, peer = cell.get("errors", {}), fastest_peer(cell)
    return f"{errors['pkc']:.1f} / {errors[peer]:.1f}" if peer in errors and round(speedup(cell), 2) < 1 else ""


def _shape(cell: dict[str, Any]) -> str:
    return " x ".join(f"{length:,}" for length in cell["shape"])


def _duration(seconds: float) -> str:
    unit, scale = ("ns", 1e9) if seconds < 1e-6 else ("us", 1e6) if seconds < 1e-3 else ("ms", 1e3)
    return f"{seconds * scale:.{3 if seconds * scale < 999 else 5}g} {unit}"


def _groups(cells: Cells) -> dict[str, Cells]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for cell in cells:
        threads = f", {cell['threads']} thread{'s' * (cell['threads'] > 1)}" * (cell["backend"] != "cuda")
        groups.setdefault(f"{cell['type']}, {cell['backend']}{threads}, mode {cell['mode']}", []).append(cell)
    return dict(groups)


def _row(cell: dict[str, Any], others: list[str]) -> list[str]:
    seconds, own = cell["seconds"], cell["seconds"]["pkc"]
    share = f"{cell['least_traffic'] * seconds['copy'] / own:.0%}" if cell["least_traffic"] else "-"
    if "peak" in seconds:
        share = f"peak {seconds['peak'] / own:.0%}, read {seconds['read'] / own:.0%}"
    elif WORKLOADS[cell["op"]].format:
        share = f"read {seconds['read'] / own:.0%}"
    elif "read" in seconds:
        share += f" (read {WORKLOADS[cell['op']].moved * seconds['read'] / own:.0%})"
    absent = {name: "-" if why == "not offered" else why.partition(":")[0] for name, why in cell["absent"].items()}
    ratios = [f"{seconds[name] / own:.2f}" if name in seconds else absent.get(name, "-") for name in others]
    return [
        cell["op"],
        _shape(cell),
        _duration(own),
        share,
        *ratios,
        f"{speedup(cell):.2f}" if fastest_peer(cell) else "-",
    ]


def line(cell: dict[str, Any]) -> str:
    """One cell by itself, to show before the others are done."""
    peers = [name for name in PEERS if name in cell["seconds"] or name in cell["absent"]]
    op, shape, duration, share, *ratios, _ = _row(cell, peers)
    against = "".join(f", {peer} {ratio}" for peer, ratio in zip(peers, ratios, strict=True))
    share += " of copy" * bool(cell["least_traffic"])
    return f"{op}, {cell['type']}, {shape}, mode {cell['mode']}: {duration}, {share}{against}"


def _summary(cells: Cells) -> str:
    if not (raced := [cell for cell in cells if fastest_peer(cell)]):
        return "No peer ran."
    shapes = dict.fromkeys(map(_shape, raced))
    means = (
        f"{shape}: {statistics.geometric_mean(speedup(c) for c in raced if _shape(c) == shape):.2f}" for shape in shapes
    )
    worst, mean = min(raced, key=speedup), statistics.geometric_mean(map(speedup, raced))
    # No peer has a fast generator, so seeded dropout alone lifts the mean a good deal.
    others = [speedup(cell) for cell in raced if not WORKLOADS[cell["op"]].random]
    without = (
        f"Without seeded dropout: {statistics.geometric_mean(others):.2f}.\n" if 0 < len(others) < len(raced) else ""
    )
    return (
        f"Against each cell's fastest peer: geometric mean {mean:.2f} ({'; '.join(means)}).\n{without}"
        f"Worst: {speedup(worst):.2f}, {worst['op']} at {_shape(worst)}, against {fastest_peer(worst)}."
    )


def _comparison(cells: Cells, earlier: Earlier) -> str:
    """Times drift with a machine's load, so the change in the ratio to a peer that both runs had is given too."""
    rows, gains = [["op", "shape", "earlier", "now", "speed-up", "against a peer"]], []
    for cell in cells:
        if (old := earlier.get(cell_of(cell))) is None:
            continue
        before, now = old["seconds"], cell["seconds"]
        gains.append(before["pkc"] / now["pkc"])
        peer = min((name for name in PEERS if name in before and name in now), key=now.get, default=None)
        ratios = f"{before[peer] / before['pkc']:.2f} -> {now[peer] / now['pkc']:.2f} {peer}" if peer else "-"
        times = [_duration(seconds["pkc"]) for seconds in (before, now)]
        rows.append([cell["op"], _shape(cell), *times, f"{gains[-1]:.2f}", ratios])
    if not gains:
        return "The earlier report has none of these cells."
    return (
        f"{table(rows)}\nSpeed-up over the earlier report, which has {len(gains)} of these {len(cells)} cells: "
        f"geometric mean {statistics.geometric_mean(gains):.2f}, least {min(gains):.2f}."
    )


def text(cells: Cells, earlier: Earlier | None = None) -> str:
    parts = [
        "Ratios are another's time over pkc's. 'of copy' is pkc's share of the fastest copy's speed, "
        "'read' of the fastest read's, and 'peak' of bare multiply-adds'.\n"
        "A peer shows '-' where it lacks the op, the type or the mode."
    ]
    for title, group in _groups(cells).items():
        others = [
            name
            for name in ("scalar", *PEERS, ARENA)
            if any(name in c["seconds"] or name in c["absent"] for c in group)
        ]
        rows = [["op", "shape", "pkc", "of copy", *others, "fastest peer"], *(_row(cell, others) for cell in group)]
        if group[0]["peak_bytes"]:
            rows[0].append("peak MiB")
            for row, cell in zip(rows[1:], group, strict=True):
                row.append(", ".join(f"{name} {size / 2**20:,.1f}" for name, size in cell["peak_bytes"].items()))
        if any(map(errors_of_loss, group)):
            for row, text in zip(rows, ["ULP, pkc / peer", *map(errors_of_loss, group)], strict=True):
                row.append(text)
        parts.append(f"{title}\n{table(rows)}\n{_summary(group)}")
        if any(map(errors_of_loss, group)):
            parts.append("'ULP' is the error that 99% of the results are within, from pkc's result in float64.")
        if earlier:
            parts.append(_comparison(group, earlier))
    reasons = {f"{peer} {why}" for cell in cells for peer, why in cell["absent"].items() if ":" in why}
    return "\n\n".join(parts + sorted(reasons))


def plot(cells: Cells, hardware: str, path: Path) -> None:
    from matplotlib.figure import Figure

    groups = _groups(cells)
    figure = Figure(figsize=(10, 4.2 * len(groups)), layout="constrained")
    for axes, (title, group) in zip(figure.subplots(len(groups), squeeze=False)[:, 0], groups.items(), strict=True):
        ops, shapes = list(dict.fromkeys(cell["op"] for cell in group)), list(dict.fromkeys(map(_shape, group)))
        for i, shape in enumerate(shapes):
            own = [cell for cell in group if _shape(cell) == shape and fastest_peer(cell)]
            places = [ops.index(cell["op"]) + 0.8 * ((i + 0.5) / len(shapes) - 0.5) for cell in own]
            bars = axes.bar(places, [speedup(cell) - 1 for cell in own], 0.8 / len(shapes), bottom=1, label=shape)
            axes.bar_label(bars, [f"{speedup(cell):.1f}" for cell in own], fontsize=7)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.use_sticky_edges = False
        axes.set_xticks(range(len(ops)), ops, rotation=20, ha="right")
        axes.set(title=f"{title}\n{hardware}", ylabel="speed over the fastest peer")
        axes.legend(title="shape", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=110)
