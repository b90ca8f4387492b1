"""A whole training step of distilgpt2, stock or patched. The cell's shape is sequences by tokens."""

from typing import Any

import torch
import transformers

import pkc.torch
from pkc.bench.workloads import Cell, Contender


def contender(cell: Cell, names: dict[str, Any], patched: bool) -> Contender:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model.to(names["x"].device, names["x"].dtype)
    if patched:
        pkc.torch.patch(model)
    tokens = torch.randint(50257, cell.shape, generator=torch.Generator().manual_seed(0)).to(model.device)
    with torch.no_grad():
        loss_without_dropout = model(tokens, labels=tokens).loss
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)

    def step() -> Any:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss_without_dropout  # what the two must agree on, since their masks differ

    return Contender(
        "step()", names | {"step": step}, f"forward, backward and AdamW, {'patched' if patched else 'stock'}"
    )
