"""Runs a test's file as several processes, which talk through gloo on loopback, or through NCCL."""

import datetime
import os
import subprocess
import sys

import torch
import torch.distributed as dist


def run_ranks(file, size, folder, device="cpu"):
    settings = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    arguments = [str(size), (folder / "rendezvous").as_uri(), device]
    ranks = [
        subprocess.Popen([sys.executable, file, str(rank), *arguments], env=os.environ | settings)
        for rank in range(size)
    ]
    assert [rank.wait(timeout=300) for rank in ranks] == [0] * size


def join_group():
    """In one of those processes. Returns its rank, their number and the device."""
    rank, size, rendezvous, device = int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]
    if device == "cuda":
        torch.set_default_device(f"cuda:{rank}")
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo", rendezvous, datetime.timedelta(seconds=60), size, rank
    )
    torch.manual_seed(0)
    return rank, size, device
