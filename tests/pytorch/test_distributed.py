"""Real processes, which talk through gloo on loopback, or through NCCL where there are enough GPUs."""

import pytest
import torch
import torch.distributed as dist
from ranks import join_group, run_ranks

import pkc.torch as pt

CUTS = {2: [0, 500, 1000], 3: [0, 1, 371, 1000]}


def check_rank(rank, size, device):
    own, labels, weight = (
        slice(*CUTS[size][rank : rank + 2]),
        torch.tensor([[0, 999, -100], [370, 371, 500]]),
        torch.rand(1000),
    )
    every_option = {"weight": weight, "label_smoothing": 0.1, "z_loss": 0.01, "softcap": 9.0}
    for dtype in (torch.float32, torch.bfloat16):
        whole, soft = (torch.randn(2, 3, 1000).mul(3).to(dtype).requires_grad_() for _ in range(2))
        for targets in (labels, soft):
            for options in ({}, {"reduction": "none", "label_smoothing": 0.2}, every_option):
                expected = pt.cross_entropy(
                    whole.movedim(-1, 1), targets if targets is labels else soft.movedim(-1, 1), **options
                )
                loss = pt.vocab_parallel_cross_entropy(
                    whole[..., own], targets if targets is labels else soft[..., own], **options
                )
                assert torch.equal(loss, expected)
                ours, theirs = (
                    torch.autograd.grad(y.sum() * 3, [whole, soft], materialize_grads=True) for y in (loss, expected)
                )
                assert torch.equal(ours[0][..., own], theirs[0][..., own])
                torch.testing.assert_close(ours[1][..., own], theirs[1][..., own])

    mask = pt.dropout(whole[..., own], 0.3, seed=5, offset=own.start, row_stride=1000)
    assert torch.equal(mask, pt.dropout(whole, 0.3, seed=5)[..., own])

    shard, group = whole[..., own].detach().requires_grad_(), dist.new_group(list(range(size)))
    compiled = torch.compile(
        lambda x: pt.vocab_parallel_cross_entropy(x, labels, group), fullgraph=True, backend="aot_eager"
    )
    losses = compiled(shard), pt.vocab_parallel_cross_entropy(shard, labels, start=own.start, classes=1000)
    assert torch.equal(*losses)
    assert torch.equal(*(torch.autograd.grad(loss, shard)[0] for loss in losses))

    if device == "cpu":
        for bad_ranks in ([1], range(size)):
            with pytest.raises(IndexError):
                pt.vocab_parallel_cross_entropy(shard, labels + (rank in bad_ranks))
        with pytest.raises(ValueError, match="rows"):
            pt.vocab_parallel_cross_entropy(shard[: 1 + rank], labels[: 1 + rank])
        for message, options in [
            ("start", {"start": 0, "classes": 1000}),
            ("classes", {"start": own.start, "classes": 1002}),
            ("classes", {"start": own.start, "classes": 1000 + rank}),
            ("same on every rank", {"label_smoothing": rank / 10}),
            ("same on every rank", {"weight": weight + rank}),
            ("reduction|rank 1 refused", {"reduction": "max" if rank == 1 else "sum"}),
        ]:
            with pytest.raises(ValueError, match=message):
                pt.vocab_parallel_cross_entropy(shard, labels, **options)
        with pytest.raises(ValueError, match="same on every rank"):
            pt.vocab_parallel_cross_entropy(shard, labels * 0 + rank)
    assert torch.equal(pt.vocab_parallel_cross_entropy(shard, labels), losses[0]), "the ranks are no longer in step"
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("device", "size"),
    [
        pytest.param("cpu", 2, marks=pytest.mark.needs_all_draws),
        ("cpu", 3),
        pytest.param("cuda", 2, marks=pytest.mark.needs_two_gpus),
        pytest.param("cuda", 3, marks=pytest.mark.needs_three_gpus),
    ],
)
def test_processes_give_one_processs_bits(size, device, tmp_path):
    run_ranks(__file__, size, tmp_path, device)


if __name__ == "__main__":
    check_rank(*join_group())
