"""Prints the instructions and llvm-mca's cycles for a vector of four floats, in Neon's hot loops.

These are estimates from a model of each core, with every load a hit. It needs CMake, aarch64-linux-gnu-g++, and
llvm-mca 17 or later.
"""

import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORES = ["neoverse-n1", "neoverse-v2", "apple-m1"]
VECTORS_IN_A_STEP = 4
# Each loop's family, and a pattern for its function's mangled name.
LOOPS = {
    "sigmoid": ("activations", r"map_pieceINS0_7SigmoidI"),
    "silu": ("activations", r"map_pieceINS0_4SiluI"),
    "bias_add": ("bias", r"map_pieceINS0_7BiasAddI"),
    "dropout": ("dropout", r"map_pieceINS0_7DropoutI"),
    "a row's leaders": ("softmax", r"reduce_stretches\w*TwoLargest"),
    "a row's exponentials": ("softmax", r"reduce_stretchesILb0ELb1ENS0_6ExpSum"),
    "log_softmax's map": ("softmax", r"map_stretchINS0_10LogSoftmaxI"),
    "softmax's map": ("softmax", r"map_stretchINS0_7SoftmaxI"),
}


def build(folder: str) -> None:
    target = ["SYSTEM_NAME=Linux", "SYSTEM_PROCESSOR=aarch64", "CXX_COMPILER=aarch64-linux-gnu-g++"]
    settings = [*target, "BUILD_TYPE=Release", "CXX_FLAGS=-save-temps=obj", "DISABLE_PRECOMPILE_HEADERS=ON"]
    for arguments in (
        ["-S", str(ROOT), "-B", folder, *(f"-DCMAKE_{setting}" for setting in settings)],
        ["--build", folder, "--target", "neon_float", "--parallel", "2"],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)


def dense_loop(assembly: str, pattern: str) -> list[str]:
    """The function's longest loop with no branch inside. The loop for other types has one at each load."""
    function = re.search(rf"(?ms)^\w*{pattern}[\w.]*:$(.*?)\.cfi_endproc", assembly)
    assert function, f"no function matches {pattern}"
    branch = r"\t(?:b|bl|b[a-z]{2}|[ct]bn?z)\t"
    step = rf"(?:(?!{branch}|\.L\d+:).*\n|\t(?:bsl|bic|bit|bif)\t.*\n)"
    loops = re.finditer(rf"(?m)^(\.L\d+):\n{step}*+{branch}.*\1$", function[1])
    return max((re.findall(r"(?m)^\t[a-z].*", loop[0]) for loop in loops), key=len)


def cycles(loop: list[str], core: str) -> float:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=1000"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        build(folder)
        print(f"| Loop | Instructions | {' | '.join(CORES)} |")
        print("|---" * (2 + len(CORES)) + "|")
        for name, (family, pattern) in LOOPS.items():
            loop = dense_loop(next(Path(folder).rglob(f"{family}.cpp.s")).read_text(), pattern)
            figures = [len(loop), *(cycles(loop, core) for core in CORES)]
            print(f"| {name} | {' | '.join(f'{figure / VECTORS_IN_A_STEP:.1f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
