"""The deliberate faults that break_kernels.py applies."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Break:
    name: str
    ops: str  # the C++ ops to rebuild
    file: str  # under src, or the compiler's flags
    old: str
    new: str
    tests: str = ""  # a pytest -k expression; by default, the contract of the op that the name begins with


BREAKS = [
    Break(
        "sigmoid: a changed coefficient",
        "Sigmoid",
        "math/polynomials.h",
        "0x1.555492p-3f",
        "0x1.555494p-3f",
        "polynomials_are",
    ),
    Break(
        "sigmoid: a coefficient wrong in its 16th bit",
        "Sigmoid",
        "math/polynomials.h",
        "0x1.555492p-3f",
        "0x1.555792p-3f",
    ),
    Break("sigmoid_backward: the far tail unscaled", "SigmoidBackward", "ops/sigmoid.h", " * e.far}", "}"),
    Break("silu: overflows for a huge x", "Silu", "ops/silu.h", ", abs(x));", ", V(Format<V>::kInfinity));"),
    Break(
        "silu_backward: NaN at infinity",
        "SiluBackward",
        "ops/silu.h",
        "min(max(x, V(-kFar<V>)), V(kFar<V>))",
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
    Break("bias_add: a dropped tail", "BiasAdd", "cpu/io/stream.h", "if (!count) break;", "if (count < kLanes<V>) break;"),
    Break("bias_add_inplace: -0 lost", "BiasAdd", "ops/bias_add.h", "in.x + in.second", "in.x + in.second + 0"),
    Break(
        "bias_add_backward: another order",
        "BiasAddBackward",
        "shapes/map.h",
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
    Break("dropout_eval: one byte short", "", "cpu/runtime/dispatch.cpp", "size_t(count * Size)", "size_t(count * Size - 1)"),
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
    Break("log_softmax: a swallowed NaN", "LogSoftmax", "cpu/loops/row_passes.h", "nan = nan | either_nan(x, x);", ""),
    Break(
        "log_softmax_backward: the leader cancels",
        "LogSoftmaxBackward",
        "shapes/row.h",
        "select(norm.sum < 2,",
        "select(norm.sum < 0,",
    ),
    Break(
        "softmax: the subnormal tail cut",
        "Softmax",
        "shapes/row.h",
        "kRange = kIsFloat<V> ? 128",
        "kRange = kIsFloat<V> ? 64",
    ),
    Break(
        "softmax_backward: contraction turned on",
        "SoftmaxBackward",
        "flags",
        "-ffp-contract=off",
        "-ffp-contract=fast",
        "dense_copy[softmax_backward]",
    ),
    Break(
        "logsumexp: NaN for an infinite row",
        "Logsumexp",
        "ops/logsumexp.h",
        "select(is_finite(first),",
        "select(first == first,",
    ),
    Break(
        "logsumexp_backward: sums that overflow", "LogsumexpBackward", "math/integer_sum.h", "sum = carried<V>(sum);", ""
    ),
    Break("cross_entropy: ignored rows counted", "", "cpu/runtime/dispatch.cpp", "--check.counted;", ";"),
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
        "++i) sum = sum + upstream_of(",
        "++i) sum = upstream_of(",
    ),
    Break(
        "token_logprobs_backward: a subnormal gradient divided",
        "TokenLogprobsBackward",
        "ops/softcap.h",
        "temperature < C(0.125)",
        "false",
    ),
    Break(
        "cross_entropy_with_grad: an extreme divisor unscaled",
        "IndexLoss",
        "math/divisor.h",
        "kOrdinary = 48;",
        "kOrdinary = 2000;",
        "equal_weights",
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
        "any row op: rows leave their lanes",
        "Softmax",
        "cpu/io/stream.h",
        "!across && count",
        "count",
        "dense_copy[softmax]",
    ),
    Break(
        "any map: a 32-bit index",
        "Sigmoid Dropout",
        "cpu/loops/map.h",
        "column * call_.operand[slot].step",
        "uint32_t(column * call_.operand[slot].step)",
        "2_to_the_31",
    ),
    Break(
        "any CUDA row op: a missing barrier",
        "",
        "cuda/kernels/team.h",
        "= value;\n      __syncthreads();",
        "= value;",
        "cuda_kernels_on_the_host",
    ),
]
