"""Averaging gradients across ranks in one order."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.distributed import GradBucket  # type: ignore[attr-defined]

_gather_into_tensor = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # renamed in PyTorch 2.13


def ordered_allreduce(group: dist.ProcessGroup | None, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """Adds the ranks' gradients in rank order, and then divides by their number.

    It is a hook for DistributedDataParallel: `model.register_comm_hook(None, pkc.torch.ordered_allreduce)`, with the
    model's process group in place of None if that is not the default one.

    The ranks get the bits of one process that accumulates their batches in that order, with dropout off. It has run
    on gloo, and not on NCCL.
    """
    gradients, ranks = bucket.buffer(), dist.get_world_size(group)
    # Each rank sums one share of the bucket, so the traffic is a ring's.
    sent = F.pad(gradients, (0, -len(gradients) % ranks))
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    total, *others = received.view(ranks, -1)
    for share in others:
        total += share
    # A GPU would multiply by a number's reciprocal.
    total /= total.new_full((), ranks)
    # Straight into `sent`. A list of its parts is filled by later copies, which NCCL's future may not wait for.
    gathered = _gather_into_tensor(sent, total, group=group, async_op=True).get_future()

    def finish(done: torch.futures.Future[Tensor]) -> Tensor:
        done.wait()  # raises what the collective did
        return gradients.copy_(sent[: len(gradients)])

    future: torch.futures.Future[Tensor] = gathered.then(finish)
    return future
