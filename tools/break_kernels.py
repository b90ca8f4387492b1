"""Applies deliberate breaks to a copy of the kernels, one at a time, and shows which test catches each.

Run it where `python` has the test extra, with scikit-build-core, Cython and Ninja. Only the widest CPU backend is
rebuilt for a break, and only the ops that it is aimed at, so that each takes seconds.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Break:
    name: str
    ops: str  # the C++ ops to rebuild
    file: str  # under src, or the compiler's flags
    old: str
    new: str
    tests: str = ""  # a pytest -k expression; by default, the contract of the op that the name begins with


BREAKS = [
    Break("sigmoid: a changed coefficient", "Sigmoid", "ops/polynomials.h", "0x1.555492p-3f", "0x1.555494p-3f"),
    Break("sigmoid_backward: the far tail unscaled", "SigmoidBackward", "ops/sigmoid.h", " * e.far}", "}"),
    Break("silu: overflows for a huge x", "Silu", "ops/silu.h", ", abs(x));", ", V(Format<V>::kInfinity));"),
    Break(
        "silu_backward: NaN at infinity",
        "SiluBackward",
        "ops/silu.h",
        "at_most(at_least(x, V(-kFar<V>)), V(kFar<V>))",
        "x",
    ),
    Break(
        "silu_mul: no rounding between steps", "SiluMul", "ops/silu_mul.h", "{round_to(type, silu(in.x))", "{silu(in.x)"
    ),
    Break(
        "silu_mul_backward: dy for up",
        "SiluMulBackward",
        "ops/silu_mul.h",
        "in.third * in.second",
        "in.third * in.third",
    ),
    Break("softcap: -inf unmasked", "Softcap", "ops/softcap.h", " | (x == -Format<V>::kInfinity)", ""),
    Break("bias_add: a dropped tail", "BiasAdd", "cpu/stream.h", "if (!count) break;", "if (count < kLanes<V>) break;"),
    Break("bias_add_inplace: -0 lost", "BiasAdd", "ops/bias_add.h", "in.x + in.second", "in.x + in.second + 0"),
    Break(
        "bias_add_backward: another order",
        "BiasAddBackward",
        "ops/map.h",
        "(v[0] + v[1]) + (v[2] + v[3])",
        "(v[0] + v[2]) + (v[1] + v[3])",
    ),
    Break(
        "bias_silu: no rounding between steps",
        "BiasSilu",
        "ops/bias_silu.h",
        "silu(round_to(type, in.x + in.second))",
        "silu(in.x + in.second)",
    ),
    Break(
        "bias_silu_backward: no bias",
        "BiasSiluBackward",
        "ops/bias_silu.h",
        "in.third, round_to(type, in.x + in.second)",
        "in.third, in.x",
    ),
    Break(
        "dropout_train: a dropped infinity is NaN",
        "DropoutTrain",
        "ops/dropout.h",
        "in.second == 0, V(0),",
        "in.second == 0, in.x * 0,",
    ),
    Break("dropout_eval: one byte short", "", "cpu/dispatch.cpp", "size_t(count * Size)", "size_t(count * Size - 1)"),
    Break(
        "dropout: a 32-bit seed", "Dropout", "ops/dropout.h", ": call.options.seed;", ": uint32_t(call.options.seed);"
    ),
    Break(
        "dropout: the threshold off by one", "Dropout", "ops/dropout.h", "* 0x1p24)))", "* 0x1p24) + 1))", "threshold"
    ),
    Break(
        "dropout_backward: a 32-bit offset",
        "Dropout",
        "ops/dropout.h",
        "(call.options.offset +",
        "(uint32_t(call.options.offset) +",
    ),
    Break(
        "bias_dropout_add: the residual dropped too",
        "BiasDropoutAdd",
        "ops/bias_dropout_add.h",
        "{in.third +",
        "{select(in.keep, in.third, V(0)) +",
    ),
    Break(
        "bias_dropout_add_backward: no scale",
        "BiasDropoutAddBackward",
        "ops/bias_dropout_add.h",
        "{this->drop(in.x, in.keep)}",
        "{select(in.keep, in.x, V(0))}",
    ),
    Break("log_softmax: a swallowed NaN", "LogSoftmax", "cpu/row_passes.h", "nan = nan | either_nan(x, x);", ""),
    Break(
        "log_softmax_backward: the leader cancels",
        "LogSoftmaxBackward",
        "ops/row.h",
        "select(norm.sum < 2,",
        "select(norm.sum < 0,",
    ),
    Break(
        "softmax: the subnormal tail cut",
        "Softmax",
        "ops/row.h",
        "kRange = kIsFloat<V> ? 128",
        "kRange = kIsFloat<V> ? 64",
    ),
    Break(
        "softmax_backward: contraction turned on", "SoftmaxBackward", "flags", "-ffp-contract=off", "-ffp-contract=fast"
    ),
    Break(
        "logsumexp: NaN for an infinite row",
        "Logsumexp",
        "ops/logsumexp.h",
        "select(is_finite(first),",
        "select(first == first,",
    ),
    Break(
        "logsumexp_backward: sums that overflow", "LogsumexpBackward", "ops/integer_sum.h", "sum = carried<V>(sum);", ""
    ),
    Break("cross_entropy: ignored rows counted", "", "cpu/dispatch.cpp", "--check.counted;", ";"),
    Break(
        "cross_entropy_backward: p - 1 cancels",
        "IndexLoss",
        "ops/cross_entropy.h",
        "norm.times_miss(pull), pull",
        "pull * miss, pull",
    ),
    Break(
        "cross_entropy_with_grad: 0 times infinity",
        "SoftLoss",
        "ops/cross_entropy.h",
        "select(q == 0, W(0),",
        "select(q == 9, W(0),",
    ),
    Break(
        "token_logprobs: a reciprocal for the division",
        "TokenLogprobsEntropy",
        "ops/softcap.h",
        "? x / temperature",
        "? x * (1 / temperature)",
    ),
    Break(
        "token_logprobs_backward: a repeated index counted once",
        "TokenLogprobsBackward",
        "ops/token_logprobs.h",
        "Inputs<C>{x}) + sum",
        "Inputs<C>{x}) + read_at<C>(call, row, kUpstream, k)",
    ),
    Break(
        "merge_leaders: a swallowed NaN",
        "MergeLeaders",
        "ops/shard.h",
        " | either_nan(in.third, in.third)",
        "",
        "test_shards",
    ),
    Break(
        "any map: a 32-bit index",
        "Sigmoid Dropout",
        "cpu/map_loop.h",
        "column * call_.operand[slot].step",
        "uint32_t(column * call_.operand[slot].step)",
        "2_to_the_31",
    ),
    Break(
        "any CUDA row op: a missing barrier",
        "",
        "cuda/team.h",
        "= value;\n      __syncthreads();",
        "= value;",
        "cuda_kernels_on_the_host",
    ),
]


class Copy:
    """A built copy of the checkout, whose pkc folder holds its own extension module."""

    def __init__(self, folder: Path) -> None:
        self.root, self.build = folder / "pkc", folder / "build"
        shutil.copytree(ROOT, self.root, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
        options = ["--no-deps", "--no-build-isolation", f"-Cbuild-dir={self.build}", "-Ccmake.define.PKC_CUDA=OFF"]
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", *options, "-w", folder, self.root], check=True)
        self.commands = subprocess.check_output(["ninja", "-t", "commands"], cwd=self.build, text=True).splitlines()
        self.link()
        code = "import pkc; print([name for name in pkc.backends() if name != 'cuda'][-1])"
        self.backend = subprocess.check_output([sys.executable, "-c", code], cwd=self.root, text=True).strip()
        if self.backend == "scalar":
            sys.exit("This needs a processor with AVX2.")

    def command(self, pattern: str) -> str:
        return next(command for command in self.commands if re.search(pattern, command))

    def run(self, command: str) -> None:
        subprocess.run(command, shell=True, cwd=self.build, check=True)

    def link(self) -> None:
        self.run(f"{self.command('ar qc')} && {self.command(' -shared ')} && cp _kernels*.so {self.root}/pkc")

    def failing_test(self, expression: str) -> str | None:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-xq",
            "--tb=no",
            "-rf",
            "--ignore=tests/pytorch",
            "--ignore=tests/test_interop.py",
        ]
        done = subprocess.run([*command, "-k", expression], cwd=self.root, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(f"pytest could not run {expression!r}:\n{done.stdout}")
        return re.findall(r"FAILED tests/(\S+)", done.stdout)[0] if done.returncode else None

    def caught_by(self, change: Break) -> str | None:
        target = "dispatch.cpp.o " if change.file == "cpu/dispatch.cpp" else f"-o CMakeFiles/{self.backend}_float"
        compile = self.command(target)
        built = self.build / re.findall(r"-o (\S+)", compile)[0]
        kernels, broken = self.root / "src/cpu/kernels.cpp", self.root / "src" / change.file
        saved = {path: path.read_bytes() for path in (kernels, built, broken) if path.exists()}
        try:
            text = compile if change.file == "flags" else broken.read_text()
            if text.count(change.old) != 1:
                sys.exit(f"{change.name}: {change.old!r} occurs {text.count(change.old)} times in {change.file}")
            if change.file == "flags":
                compile = text.replace(change.old, change.new)
            else:
                broken.write_text(text.replace(change.old, change.new))
            if not change.file.startswith("cuda/"):  # the test builds those itself
                kernels.write_text(only_these_ops(kernels.read_text(), change.ops.split()))
                self.run(compile)
            self.link()
            op = change.name.partition(":")[0]
            return self.failing_test(change.tests or f"test_bound_invariants_and_hash[{op}-")
        finally:
            for path, content in saved.items():
                path.write_bytes(content)


def only_these_ops(kernels: str, ops: list[str]) -> str:
    """The other ops go to the unbroken scalar kernels, which give the same bits."""
    calls = (ROOT / "src/ops/call.h").read_text()
    for shape, listed in re.findall(r"#define (PKC_\w+_OPS)\(X\)((?:.*\\\n)*.*)", calls):
        cases = " ".join(rf"\1({op})" for op in ops if f"X({op})" in listed)
        kernels = re.sub(rf"{shape}\((\w+)\)", cases, kernels)
    declared = "namespace pkc { struct Call; namespace fma_float { void run(const Call&); } }\n"
    return declared + kernels.replace("__builtin_unreachable()", "return fma_float::run(call)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="apply only the breaks whose names hold this")
    chosen = [change for change in BREAKS if parser.parse_args().only in change.name]
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        copy, missed = Copy(Path(folder)), 0
        if failing := copy.failing_test("test_bound_invariants_and_hash or test_shards or threshold"):
            sys.exit(f"{failing} fails with nothing broken")
        for change in chosen:
            test = copy.caught_by(change)
            missed += test is None
            print(f"{change.name}: {f'caught by {test}' if test else 'NOT CAUGHT'}", flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} breaks were caught.")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
