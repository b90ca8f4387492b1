"""Prints the sm_90 instructions an element, and the registers, of the CUDA kernels that plain calls take.

It reads the installed libpkc_cuda.so, or the file that it is given, and exits with 1 if a count is over its target.
It needs cuobjdump and nvdisasm: the toolkit's, or those of pkc's `cross` extra.

A map's count is a thread's longest path, setup included. A row op's is that of its loops over packs. What it does
once a row is given apart, and counts both sides of every branch. A product's is the share of fused multiply-adds in
the loop over its whole tiles, fetches and barrier included.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pkc
from pkc.terminal import table

TYPES = {"float32": (1, 4), "bfloat16": (2, 8)}  # each one's number in src/core/call.h, and its elements in a pack
# The kernel, the struct, how many of a row op's loops run, and the most instructions in each type.
TARGETS = {
    "sigmoid": ("map", "Sigmoid", 0, (32, 27)),
    "dropout": ("map", "Dropout", 0, (None, 31)),
    "log_softmax": ("row", "LogSoftmax", 3, (27, 24)),
    "the loss": ("row", "IndexLoss", 2, (24, 19)),
    "the loss and its gradient": ("row", "IndexLoss", 3, (39, 35)),
}
MOST_REGISTERS = {"map": 40, "wide map": 48, "row": 64}
WIDE_MAPS = "Adamw|LstmCell"  # of four inputs or more, which src/cuda/kernels/map.h gives more registers
LEAST_SHARE = 0.8
# With the folder where the `cross` extra puts cuobjdump and nvdisasm.
PATH = os.pathsep.join([os.environ["PATH"], f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"])


@dataclass(frozen=True)
class Instruction:
    text: str
    target: int | None  # of a branch, as a place in the kernel's list

    def is_a(self, pattern: str) -> bool:
        return bool(re.match(rf"(@!?U?P\d )?{pattern}", self.text))

    @property
    def falls_through(self) -> bool:
        return not re.fullmatch(r"EXIT|BRA 0x\w+|RET.*", self.text)


def cuobjdump(library: Path, architecture: int, *options: str) -> str:
    command = ["cuobjdump", "-arch", f"sm_{architecture}", *options, str(library)]
    environment = os.environ | {"PATH": PATH}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def disassemble(library: Path, kernel: str) -> list[Instruction]:
    code = []
    for text in re.findall(r"(?m)^\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", cuobjdump(library, 90, "-sass", "-fun", kernel)):
        branch = re.search(r"\bBRA\b.*0x(\w+)$", text)
        code.append(Instruction(text, int(branch[1], 16) // 16 if branch else None))
    return code


def map_count(code: list[Instruction], pack: int) -> float:
    """Along the longest path that enters no loop. The one loop is for a row's loose elements."""
    longest: dict[int, tuple[int, int]] = {}  # from each instruction to the end: the length, and the packs stored
    for place in reversed(range(len(code))):
        each = code[place]
        onward = [each.target, place + 1 if each.falls_through else None]
        ways = [longest[later] for later in onward if later in longest] + [(0, 0)] * each.is_a("EXIT")
        if ways and (each.target is None or each.target > place):
            length, stores = max(ways)
            longest[place] = length + 1, stores + each.is_a(r"STG\S*\.128")
    length, stores = longest[0]
    return length / (stores * pack)


def row_counts(code: list[Instruction], pack: int, passes: int) -> tuple[float, int]:
    """For an element, and for a row."""
    loops = [range(each.target, end + 1) for end, each in enumerate(code) if each.target and each.target < end]
    inner = [loop for loop in loops if not any(other != loop and other[-1] in loop for other in loops)]
    loads = {loop: sum(code[place].is_a(r"LDS\.128") for place in loop) for loop in inner}
    batched = [loop for loop in inner if loads[loop] == max(loads.values())]
    assert len(batched) == 3, "two passes and a map were expected"
    over_rows = max((loop for loop in loops if batched[0][0] in loop), key=len)
    once = sum(not any(place in loop for loop in inner) for place in over_rows)
    return sum(len(loop) / (loads[loop] * pack) for loop in batched[:passes]), once


def multiply_add_share(code: list[Instruction]) -> float:
    """Along the shortest path through the innermost loop that has the multiply-adds, which a whole tile takes."""
    loops = [range(each.target, end + 1) for end, each in enumerate(code) if each.target and each.target < end]
    counts = {loop: sum(code[place].is_a("FFMA") for place in loop) for loop in loops}
    loop = min((loop for loop in loops if counts[loop] == max(counts.values())), key=len)
    # Of the paths with the most loads and multiply-adds, as (minus their number, the length).
    best = {loop[-1]: (0, 1)}
    for place in reversed(loop[:-1]):
        each = code[place]
        if ways := [best[later] for later in (each.target, place + 1 if each.falls_through else None) if later in best]:
            work, length = min(ways)
            best[place] = work - each.is_a("FFMA|LDG"), length + 1
    return counts[loop] / best[loop[0]][1]


def product_shares(library: Path, resources: str) -> dict[str, float]:
    names = {
        type: re.findall(rf"\w+product_kernel\w+TypeE{number}E\w+", resources)[0] for type, (number, _) in TYPES.items()
    }
    return {type: multiply_add_share(disassemble(library, name)) for type, name in names.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = Path(pkc._kernels.__file__).with_name("libpkc_cuda.so")
    parser.add_argument("library", nargs="?", type=Path, default=installed)
    library = parser.parse_args().library
    plain_kernel = r"Function (\w+_kernel\w+Lb1E\w+):\s+REG:(\d+) STACK:(\d+)"
    resources = cuobjdump(library, 90, "-res-usage")
    usage = re.findall(plain_kernel, resources)
    if not usage:
        sys.exit(f"{library} has no code for sm_90: build it with PKC_CUDA_ARCHITECTURES=90")
    registers = {name: int(count) for name, count, _ in usage}

    rows, misses = [["op", "type", "an element", "target", "once a row", "registers"]], []
    for op, (shape, struct, passes, targets) in TARGETS.items():
        for (type, (number, pack)), target in zip(TYPES.items(), targets, strict=True):
            [kernel] = [
                name for name in registers if re.search(rf"{shape}_kernel\w+\d{struct}If\w+TypeE{number}E", name)
            ]
            code = disassemble(library, kernel)
            count, once = row_counts(code, pack, passes) if passes else (map_count(code, pack), 0)
            rows.append([op, type, f"{count:.1f}", str(target or "-"), str(once or "-"), str(registers[kernel])])
            if count > (target or count) or registers[kernel] > MOST_REGISTERS[shape]:
                misses.append(f"{op} in {type} is over its target")
    print(table(rows))
    maps = {name: "wide map" if re.search(WIDE_MAPS, name) else "map" for name in registers if "map_kernel" in name}
    for kind in ("map", "wide map"):
        most = max(registers[name] for name in maps if maps[name] == kind)
        print(f"The most registers of any {kind}: {most}")
        misses += [f"a {kind} is over its registers"] * (most > MOST_REGISTERS[kind])
    for type, share in product_shares(library, resources).items():
        print(f"Fused multiply-adds in the product's loop, in {type}: {share:.1%}")
        misses += [f"the product in {type} is under its share"] * (share < LEAST_SHARE)
    misses += [f"{name} keeps {stack} bytes on the stack" for name, _, stack in usage if int(stack)]
    print(*misses, sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
