"""Weights repeat from a seed."""

import datetime
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from families import Encoder, assert_same_bits, build, hash_of, padded, sequences, trained

import pkc.torch as pt

OPTIMIZERS = {
    "plain": (torch.optim.AdamW, "0ff3886f62f05cd0"),
    "fused": (lambda params: torch.optim.AdamW(params, fused=True), "a346f7028dc41f70"),
    "pkc's": (pt.AdamW, "a346f7028dc41f70"),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_twenty_steps_give_the_stored_weights_with_checkpointing_or_another_backend(name):
    make, expected = OPTIMIZERS[name]
    for backend in ("auto", "scalar"):
        with pt.reproducible(backend):
            model = build("gpt2")
            if backend == "scalar":
                model.gradient_checkpointing_enable()
            assert hash_of(*trained(model, padded(sequences([9, 5])), make(model.parameters()), 20)) == expected


@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_gradients_are_pytorchs(family):
    def gradients():
        model.zero_grad()
        model(**batch, labels=batch["input_ids"]).loss.backward()
        return [param.grad for param in model.parameters()]

    model, batch = build(family), padded(sequences())
    expected = gradients()
    with pt.reproducible():
        torch.testing.assert_close(gradients(), expected, rtol=1e-3, atol=1e-5)


@pt.reproducible()
def test_the_trainer_gives_the_stored_weights_also_after_a_resume(tmp_path):
    from transformers import Trainer, TrainingArguments

    def weights(checkpoint=None, **options):
        quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True}
        arguments = TrainingArguments(
            tmp_path, max_steps=20, save_steps=15, per_device_train_batch_size=2, learning_rate=1e-3, **quiet, **options
        )
        data = [{"input_ids": row, "labels": row} for row in sequences([8] * 7)]
        trainer = Trainer(model_init=lambda: build("gpt2"), args=arguments, train_dataset=data)
        trainer.train(resume_from_checkpoint=checkpoint)
        return hash_of(*trainer.model.parameters())

    assert weights() == weights(str(tmp_path / "checkpoint-15"), gradient_checkpointing=True) == "af7a0561b985467d"


def check_ranks(group, rank, size):
    alone, shared = (torch.manual_seed(0) and Encoder(dropout=0) for _ in range(2))
    parallel = torch.nn.parallel.DistributedDataParallel(shared, process_group=group, bucket_cap_mb=0.05)
    parallel.register_comm_hook(group, pt.ordered_allreduce)
    optimizers = [torch.optim.AdamW(model.parameters()) for model in (alone, shared)]
    for step in range(3):
        batches = [padded(sequences([4 + step, 5 + each])) for each in range(size)]
        parallel(**batches[rank])[0].sin().mean().backward()
        for batch in batches:
            alone(**batch)[0].sin().mean().backward()
        for ours, expected in zip(shared.parameters(), alone.parameters(), strict=True):
            assert_same_bits(ours.grad, expected.grad.div_(size))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert hash_of(*shared.parameters()) == hash_of(*alone.parameters())


@pt.reproducible()
def run_rank(rank, rendezvous):
    dist.init_process_group("gloo", rendezvous, datetime.timedelta(seconds=120), 3, rank)
    pair = dist.new_group([0, 1])
    if rank < 2:
        check_ranks(pair, rank, 2)
        dist.all_reduce(torch.ones(3), group=pair)
    check_ranks(None, rank, 3)
    with pytest.raises(pt.NotReproducibleError, match="ordered_allreduce"):
        dist.all_reduce(torch.ones(3))
    dist.all_reduce(torch.ones(3), dist.ReduceOp.MAX)
    dist.all_reduce(torch.ones(3, dtype=torch.int64))
    dist.destroy_process_group()


@pytest.mark.needs_all_draws
def test_two_and_three_ranks_equal_one_process(tmp_path):
    """Real processes, each with its own thread count, which talk through gloo on loopback."""
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), f"file://{tmp_path}/rendezvous"],
            env=os.environ
            | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": str(rank + 1)},
        )
        for rank in range(3)
    ]
    assert [each.wait(300) for each in ranks] == [0, 0, 0]


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
