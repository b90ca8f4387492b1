"""The calls that time_operators.py makes, as source text, and the tensors that they name."""

from typing import Any

import torch


def inputs() -> dict[str, Any]:
    torch.manual_seed(0)
    square = torch.randn(64, 64)
    floats = {
        "x": torch.randn(512, 512),
        "y": torch.randn(512, 512),
        "p": torch.rand(512, 512) * 0.98 + 0.01,
        "v": torch.randn(512),
        "image": torch.randn(4, 32, 56, 56),
        "channels_last": torch.randn(4, 56, 56, 32).movedim(3, 1),
        "kernel": torch.randn(32, 32, 3, 3),
        "grid": torch.rand(4, 56, 56, 2) * 2 - 1,
        "volume": torch.randn(2, 16, 16, 16, 16),
        "sound": torch.randn(2, 1, 80000),
        "frames": torch.randn(250, 4, 32),
        "logits": torch.randn(8, 50000).bfloat16(),
        "z": torch.randn(512, 512, dtype=torch.complex64),
        "a": square @ square.T + 64 * torch.eye(64),
    }
    constants = {
        "index": torch.randint(512, (512, 512)),
        "rows": torch.randint(512, (512,)),
        "labels": torch.randint(1, 32, (4, 60)),
        "scale": torch.ones(32),
        "window": torch.hann_window(400),
    }
    modules = {"torch": torch, "F": torch.nn.functional, "linalg": torch.linalg, "special": torch.special}
    return {name: each.requires_grad_() for name, each in floats.items()} | constants | modules


def _each(form: str, names: str) -> list[str]:
    return [form.format(name) for name in names.split()]


CALLS = [
    *_each(
        "x.{}()", "exp exp2 expm1 sin cos tan sinh cosh tanh atan asinh erf erfc sigmoid relu sinc i0 abs neg square"
    ),
    *_each("p.{}()", "log log2 log10 log1p sqrt rsqrt asin acos atanh erfinv logit lgamma digamma reciprocal"),
    *_each("F.{}(x)", "gelu silu mish elu selu celu softplus leaky_relu hardtanh hardsigmoid hardswish glu logsigmoid"),
    *_each("F.{}(x)", "hardshrink softshrink dropout normalize"),
    *_each("special.{}(p)", "entr erfcx log_ndtr ndtri i0e i1"),
    *_each(
        "torch.{}(x, p)", "add mul div maximum atan2 hypot logaddexp logaddexp2 xlogy ldexp fmod remainder copysign"
    ),
    *_each("F.{}(x, y)", "mse_loss smooth_l1_loss huber_loss cosine_similarity linear"),
    *_each(
        "x.{}(1)", "sum mean var std norm prod amax cumsum cumprod cummax logcumsumexp logsumexp softmax log_softmax"
    ),
    *_each("x.{}(1)", "sort median mode"),
    *_each("torch.empty_like(x).{}_()", "uniform normal exponential bernoulli cauchy log_normal"),
    *_each("F.{}(image, 2)", "max_pool2d avg_pool2d"),
    *_each("F.{}(image, 5)", "adaptive_max_pool2d adaptive_avg_pool2d"),
    *_each("F.{}(volume, 2)", "max_pool3d avg_pool3d"),
    *_each("F.interpolate(image, 112, mode='{}')", "nearest nearest-exact bilinear bicubic"),
    *_each("F.interpolate(image, 24, mode='{}', antialias=True)", "bilinear bicubic"),
    *_each("F.pad(image, (1, 1, 1, 1), '{}')", "reflect replicate"),
    *_each("x.scatter_reduce(1, index, y, '{}')", "sum mean amax prod"),
    *_each("F.embedding_bag(index[:, :16], x, mode='{}')", "sum max"),
    *_each("torch.fft.{}(x)", "rfft fft2"),
    *_each("z.{}()", "abs angle exp"),
    *_each("linalg.{}(a)", "qr cholesky lu_factor inv slogdet eigh svd"),
    *"""
    (p + 1).acosh(); p.polygamma(1); special.zeta(p + 2, p); torch.igamma(p, p); x.pow(3); p.pow(1.3); p.pow(x)
    x.clamp(-1, 1); x.lerp(y, 0.3); x.addcmul(y, p); x.addcdiv(y, p); x.floor_divide(p); x.long(); x.half()
    F.prelu(x, v[:1]); F.rrelu(x, training=True); x.renorm(2, 0, 1); x.histc(); linalg.cross(x[:, :3], y[:, :3])
    F.layer_norm(x, (512,), v, v); F.rms_norm(x, (512,), v); torch._weight_norm(x, v[:, None])
    F.cross_entropy(x, rows); F.nll_loss(x, rows); F.binary_cross_entropy(p, p)
    F.binary_cross_entropy_with_logits(x, p)
    F.multi_margin_loss(x, rows); F.ctc_loss(frames.log_softmax(2), labels, [250] * 4, [60] * 4)
    F.scaled_dot_product_attention(image, image, image); x @ y; x @ v; x.addr(v, v); z * z; z / z; z @ z
    F.conv2d(image, kernel, padding=1); F.conv_transpose2d(image, kernel, stride=2)
    F.conv2d(image, kernel[:, :1], groups=32)
    F.batch_norm(image, None, None, v[:32], v[:32], True); F.batch_norm(image, scale, scale, v[:32], v[:32])
    F.group_norm(image, 8, v[:32], v[:32]); F.instance_norm(image); F.grid_sample(image, grid)
    F.interpolate(volume, 32, mode='trilinear'); F.interpolate(sound, 120000, mode='linear'); F.unfold(image, 3)
    torch.stft(sound[:, 0], 400, 160, window=window, return_complex=True); torch.fft.irfft(z); sound.unfold(2, 400, 160)
    x.scatter_add(1, index, y); x.gather(1, index); x.index_add(0, rows, y); x[rows]; F.embedding(rows, x)
    x.take(index); x.index_put((index, index.T), y, True); x.index_reduce(0, rows, y, 'amax')
    x.view(128, 4, 512).sum(1); F.interpolate(channels_last, 112); F.group_norm(channels_last, 8, v[:32], v[:32])
    x.topk(8); logits.topk(50); x.kthvalue(9); torch.cdist(x, y); torch.cdist(x[:64], y, p=1); F.pdist(x[:128])
    torch._standard_gamma(p[:64] * 4); torch._sample_dirichlet(p[:64] * 4); torch.poisson(p[:64] * 30)
    torch.binomial(torch.full((64, 512), 100.0), p[:64]); torch.multinomial(p, 1); torch.arange(262144.0)
    linalg.solve(a, a); linalg.solve_triangular(a, a, upper=True); linalg.lstsq(a, a); linalg.matrix_exp(a / 64)
    """.strip()
    .replace("\n", ";")
    .replace(";    ", "; ")
    .split("; "),
]
