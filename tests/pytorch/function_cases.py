"""A call of each differentiable function."""

import torch

import pkc.torch as pt

ROWS, WIDTH = 4, 6
SHAPES = {"x": (ROWS, WIDTH), "v": (WIDTH,), "m": (WIDTH, WIDTH), "s": ()}
EVERY_OPTION = {"label_smoothing": 0.1, "z_loss": 0.05, "softcap": 2.0}


def labels(x):
    return torch.tensor([1, -100, 5, 1], device=x.device)


def picks(x):
    return torch.stack([labels(x), labels(x).flip(0), labels(x)], -1)


def side_by_side(logprobs_and_entropy):
    logprobs, entropy = logprobs_and_entropy
    return torch.cat([logprobs, entropy[:, None]], 1)


def joined(results):
    return torch.cat([each.flatten() for each in results])


def scan_of_heads(x, m, v):
    b, c = m[:2].view(1, 2, 2, 3), m[2:4].view(1, 2, 2, 3)
    return joined(pt.selective_scan(x.view(1, 2, 4, 3), m[4:, :4][None] * 0.5, v[:4], b, c, m.view(1, 4, 3, 3)))


def scan_of_channels(x, m):
    b, c = m[2:, :2].reshape(1, 4, 1, 2), m[2:, 2:4].reshape(1, 4, 1, 2)
    return pt.selective_scan(x.view(1, 4, 6, 1), x[None] * 0.25, m[:2].T, b, c)[0]


def delta_rule(x, m, state):
    q, k = m[:2].view(1, 2, 2, 3), m[2:4].view(1, 2, 2, 3) * 0.5
    g, beta = m[4:, :4][None] * 0.5, m[4:, 2:][None]
    return joined(pt.gated_delta_rule(q, k, x.view(1, 2, 4, 3), g, beta, state.view(1, 4, 3, 3)))


# Each function, and a letter of SHAPES for each of its float inputs.
FUNCTIONS = {
    "sigmoid": ("x", pt.sigmoid),
    "silu": ("x", pt.silu),
    "silu_mul": ("xx", pt.silu_mul),
    "gelu": ("x", pt.gelu),
    "gelu_mul": ("xx", lambda gate, up: pt.gelu_mul(gate, up, "tanh")),
    "functions": ("x", lambda x: pt.log(pt.sqrt(pt.exp(pt.sin(x)) + pt.rsqrt(pt.cos(pt.tanh(x)))))),
    "error functions": ("x", lambda x: pt.erfinv(pt.log1p(pt.expm1(pt.erf(x) / 2) / 2))),
    "pow": ("xv", lambda x, v: pt.pow(pt.pow(2.0, x), v) + pt.pow(x, 3)),
    "sums": ("x", lambda x: pt.sum(x, 0) * pt.mean(x) + pt.norm(x, dim=1, keepdim=True)),
    "layer_norm": ("xvv", lambda x, weight, bias: pt.layer_norm(x, [WIDTH], weight, bias)),
    "rms_norm": ("xv", lambda x, weight: pt.rms_norm(pt.rms_norm(x, x.shape), [WIDTH], weight)),
    "convolution": (
        "xmv",
        lambda x, m, v: pt.convolution(x.view(1, 4, 3, 2), m.view(6, 2, 3, 1), v, padding=1, groups=2),
    ),
    "transposed convolution": (
        "xm",
        lambda x, m: pt.convolution(x.view(2, 4, 3), m.view(4, 3, 3), stride=2, transposed=True),
    ),
    "pooling": ("x", lambda x: pt.avg_pool(pt.max_pool(x.view(1, 1, 4, 6), 2, stride=1), (3, 1), adaptive=True)),
    "batch_norm": ("xvv", pt.batch_norm),
    "given statistics": ("xvvv", lambda x, weight, mean, v: pt.batch_norm(x, weight, None, mean, v * v + 1)),
    "group_norm": ("xvv", lambda x, weight, bias: pt.group_norm(x.view(2, 6, 2), weight, bias, groups=2)),
    "embedding": ("m", lambda m: pt.embedding(picks(m).abs() % 6, m, 3)),
    "kl_div": ("xx", lambda x, target: pt.kl_div(x, target, temperature=1.3)),
    "bias_add": ("xv", pt.bias_add),
    "bias_silu": ("xv", pt.bias_silu),
    "dropout": ("x", lambda x: pt.dropout(x, 0.3, seed=1)),
    "dropout_eval": ("x", pt.dropout_eval),
    "dropout_train": ("xx", lambda x, mask: pt.dropout_train(x, mask, 0.3)),
    "bias_dropout_add": ("xvx", lambda *inputs: pt.bias_dropout_add(*inputs, 0.3, 1)),
    "softmax": ("x", lambda x: pt.softmax(x, 0)),
    "log_softmax": ("x", lambda x: pt.log_softmax(x, -1)),
    "logsumexp": ("x", lambda x: pt.logsumexp(x, 0, keepdims=True)),
    "token_logprobs": ("x", lambda x: pt.token_logprobs(x, labels(x))),
    "entropy": (
        "x",
        lambda x: side_by_side(pt.token_logprobs(x * 2, picks(x), temperature=0.7, return_entropy=True)),
    ),
    "own temperatures": (
        "xv",
        lambda x, t: pt.token_logprobs(x, labels(x).abs() % 6, temperature=t[:ROWS].exp(), softcap=2.0, ignore_index=5),
    ),
    "entropy alone": ("x", lambda x: pt.entropy(x, 0) + pt.entropy(x, dim=(0, 1))),
    "softcap": ("x", lambda x: pt.softcap(x, 1.5)),
    "broadcast operands": (
        "xvs",
        lambda x, v, s: pt.bias_dropout_add(pt.bias_silu(pt.silu_mul(x, v), x[:, :1]), s, v, 0.3, 1),
    ),
    "linear logprobs": (
        "xmvs",
        lambda x, m, b, t: side_by_side(
            pt.linear_token_logprobs(
                x, m, picks(x), linear_bias=b, temperature=t.exp(), softcap=3.0, return_entropy=True, chunk_size=3
            )
        ),
    ),
    "linear logprobs alone": ("xm", lambda x, m: pt.linear_token_logprobs(x.view(2, 2, 6), m, labels(x).view(2, 2))),
    "matmul": ("xm", pt.matmul),
    "matmul of vectors": ("vm", lambda v, m: pt.matmul(pt.matmul(v, m.view(2, 6, 3)).flatten(), v)),
    "matmul of batches": ("xm", lambda x, m: pt.matmul(x.view(2, 1, 4, 3), m.view(3, 3, 4))),
    "linear": ("xmv", lambda x, m, v: pt.linear(x.view(2, 2, 6), m, v)),
    "linear with no bias": ("vm", pt.linear),
    "attention": ("xmm", lambda q, k, v: pt.scaled_dot_product_attention(q, k, v, is_causal=True)),
    "attention with a bias": (
        "xmmv",
        lambda q, k, v, bias: pt.scaled_dot_product_attention(
            q.view(1, 4, 2, 3), k.view(1, 2, 6, 3), v.view(1, 2, 6, 3), bias, scale=0.4, enable_gqa=True
        ),
    ),
    "scan of heads": ("xmv", scan_of_heads),
    "scan of channels": ("xm", scan_of_channels),
    "delta rule": ("xmm", delta_rule),
    "loss": ("x", lambda x: pt.cross_entropy(x, labels(x))),
    "weighted loss": ("xv", lambda x, w: pt.cross_entropy(x, labels(x), w.exp(), **EVERY_OPTION)),
    "soft loss": ("xxvs", lambda x, t, w, d: pt.cross_entropy(x, t, w, denominator=d + 5, **EVERY_OPTION)),
    "soft losses": ("xxv", lambda x, t, w: pt.cross_entropy(x, t, w, reduction="none")),
    "causal_lm_loss": ("x", lambda x: pt.causal_lm_loss(x[None], labels(x)[None], num_items_in_batch=7)),
    "linear loss": (
        "xmv",
        lambda x, m, b: pt.linear_cross_entropy(x, m, labels(x), linear_bias=b, chunk_size=3, **EVERY_OPTION),
    ),
    "linear losses": ("xmx", lambda x, m, t: pt.linear_cross_entropy(x, m, t, reduction="none", chunk_size=3)),
}


def inputs_of(name, device="cpu", dtype=torch.float64, batch=()):
    letters, _ = FUNCTIONS[name]
    return [torch.randn((*batch, *SHAPES[letter]), dtype=dtype, device=device) for letter in letters]
