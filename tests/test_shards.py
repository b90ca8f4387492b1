import dataclasses
import itertools

import numpy as np
import pytest
from calls import as_list, changed, fingerprint
from devices import HOST_CUDA, PLACES

import pkc
from pkc.contracts import FORMATS, Runner

CLASSES = 700
# Among 8 shards, one is empty, and one holds only the masked columns.
CUTS = {1: [], 2: [351], 3: [1, 640], 8: [64, 64, 100, 200, 217, 500, 699]}
WEIGHT = np.random.default_rng(1).uniform(-0.5, 1, CLASSES).astype(np.float32)
OPTIONS = [
    {},
    {"reduction": "none"},
    {"reduction": "none", "label_smoothing": 0.1, "z_loss": 0.01},
    {"reduction": "none", "softcap": 6.0, "weight": WEIGHT, "label_smoothing": 0.2},
    {"weight": WEIGHT, "z_loss": 0.1},
    {"denominator": 11, "softcap": 20.0, "label_smoothing": 0.3},
]


def logits_with(format, special):
    x = np.random.default_rng(0).standard_normal((9, CLASSES)) * 3
    x[0, [0, 360, 699]] = 15  # the maximum, tied across shards
    x[1, 650] = 60
    x[2], x[2, [5, 400]] = -2, [-0.0, 0.0]
    if special:
        x[3:, 100:200], x[4, 300], x[5], x[6, 1:], x[7, 3] = -np.inf, np.nan, -np.inf, -np.inf, np.inf
    return format.encode(x)


@dataclasses.dataclass
class Split:
    """Shards that each run on another backend, and exchange their numbers through NumPy."""

    count: int
    format: object

    def __post_init__(self):
        self.ranges = list(itertools.pairwise([0, *CUTS[self.count], CLASSES]))
        places = itertools.islice(itertools.cycle(PLACES.values()), self.count, 2 * self.count)
        self.runs = [Runner(format=self.format, **place) for place in places]

    def columns(self, array, number):
        return self.runs[number].send(changed(array, lambda whole: whole[:, slice(*self.ranges[number])]))

    def each(self, step, shards, *merged):
        sent = ([None if array is None else run.send(array) for array in merged] for run in self.runs)
        return [
            [run.fetch(r) for r in as_list(step(shard, *arrays))]
            for shard, run, arrays in zip(shards, self.runs, sent, strict=True)
        ]

    def reduce(self, shards):
        run = self.runs[-1]
        parts = [run.send(part) for (part,) in self.each(pkc.shard_leaders, shards)]
        leaders = run.fetch(pkc.merge_leaders(parts[::-1], backend=run.backend))
        peaks = np.max(self.each(pkc.shard_peaks, shards, leaders), axis=0)[0] if shards[0].needs_peaks else None
        return leaders, np.sum(self.each(pkc.shard_sums, shards, leaders, peaks), axis=0)[0], peaks


@pytest.fixture(params=["float32", "bfloat16"] if HOST_CUDA else FORMATS)
def format(request):
    return FORMATS[request.param]


@pytest.mark.parametrize("count", CUTS)
@pytest.mark.parametrize("soft", [False, True])
def test_the_loss_and_gradient_are_the_whole_rows(format, count, soft):
    random, split = np.random.default_rng(count), Split(count, format)
    for options, special in itertools.product(OPTIONS, [False, True]):
        logits, labels = logits_with(format, special), np.array([360, 650, 5, 150, 0, 1, 0, 64, -100])
        targets = format.encode(random.random((9, CLASSES)) * (np.arange(CLASSES) // 100 != 1)) if soft else labels
        shards = []
        for n, run in enumerate(split.runs):
            own = {name: run.send(value) if name == "weight" else value for name, value in options.items()}
            part = split.columns(targets, n) if soft else run.send(targets)
            shards.append(
                pkc.loss_shard(split.columns(logits, n), part, split.ranges[n][0], CLASSES, backend=run.backend, **own)
            )
        merged = split.reduce(shards)

        loss, gradient = pkc.cross_entropy_with_grad(logits, targets, backend="scalar", **options)
        for result in split.each(pkc.shard_finish, shards, *merged):
            assert fingerprint(result) == fingerprint([loss])
        parts = split.each(lambda *arguments: pkc.shard_backward(1.0, *arguments), shards, *merged)
        for part, (start, end) in zip(parts, split.ranges, strict=True):
            assert fingerprint(part) == fingerprint(
                [changed(gradient, lambda whole, cut=slice(start, end): whole[:, cut])]
            )


@pytest.mark.parametrize("count", CUTS)
@pytest.mark.parametrize("options", [{}, {"temperature": 0.6, "return_entropy": True}])
def test_token_logprobs_are_the_whole_rows(format, count, options):
    logits, index, split = (
        logits_with(format, True),
        np.random.default_rng(0).integers(CLASSES, size=(9, 4)),
        Split(count, format),
    )
    index[0], index[2, :2], index[8] = [0, 360, -100, 699], [5, 400], -100
    shards = [
        pkc.logprob_shard(
            split.columns(logits, n), run.send(index), split.ranges[n][0], CLASSES, backend=run.backend, **options
        )
        for n, run in enumerate(split.runs)
    ]
    for result in split.each(pkc.shard_finish, shards, *split.reduce(shards)):
        assert fingerprint(result) == fingerprint(
            as_list(pkc.token_logprobs(logits, index, backend="scalar", **options))
        )


def test_what_shards_exchange_is_the_same_on_every_backend(run):
    def steps(send, fetch, backend):
        logits, targets = logits_with(run.format, True), np.random.default_rng(0).random((9, CLASSES), np.float32)
        shard = pkc.loss_shard(send(logits), send(targets), 0, CLASSES, backend=backend)
        leaders = pkc.shard_leaders(shard)
        peaks = pkc.shard_peaks(shard, leaders)
        return fingerprint(map(fetch, [leaders, peaks, pkc.shard_sums(shard, leaders, peaks)]))

    assert steps(run.send, run.fetch, run.backend) == steps(np.asarray, np.asarray, "scalar")


def test_misuse_is_refused():
    logits = np.zeros((2, 4), np.float32)
    shard, soft = pkc.loss_shard(logits, [0, 7], 4, 8), pkc.loss_shard(logits, logits, 4, 8)
    leaders = pkc.shard_leaders(shard)
    for error, name, call in [
        (ValueError, "start", lambda: pkc.loss_shard(logits, [0, 0], 5, 8)),
        (ValueError, "classes", lambda: pkc.loss_shard(logits, [0, 0], 0, 0)),
        (IndexError, "targets", lambda: pkc.loss_shard(logits, [0, 8], 0, 8)),
        (ValueError, "weight", lambda: pkc.loss_shard(logits, [0, 0], 0, 8, weight=np.ones(4))),
        (TypeError, "shard", lambda: pkc.shard_leaders(logits)),
        (ValueError, "leaders", lambda: pkc.shard_sums(shard, leaders[:1])),
        (TypeError, "leaders", lambda: pkc.shard_sums(shard, leaders.astype(float))),
        (TypeError, "peaks", lambda: pkc.shard_sums(soft, pkc.shard_leaders(soft))),
        (TypeError, "sums", lambda: pkc.shard_finish(shard, leaders, np.zeros((2, 3)))),
        (ValueError, "parts", lambda: pkc.merge_leaders([])),
        (ValueError, "parts", lambda: pkc.merge_leaders([leaders, leaders[:1]])),
    ]:
        with pytest.raises(error, match=name):
            call()
