"""A whole model in ONNX Runtime, exported from the same weights."""

import io
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.transformers import optimizer
from torch import Tensor, nn


class _Pass(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Any:
        return self.model(tokens, torch.ones_like(tokens), use_cache=False)[0]


class _Step(_Pass):
    """One token, with each layer's keys and values as inputs and outputs."""

    def forward(self, tokens: Tensor, *inputs: Tensor) -> Any:
        positions, *past = inputs
        cache: Any = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        sees_all = torch.zeros(1, 1, 1, 1)
        logits = self.model(tokens, sees_all, positions, cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def _optimised(graph: bytes, config: Any) -> bytes:
    """With the fusions that ONNX Runtime has for transformers. Its own exporter of Llamas takes those of "gpt2"."""
    kind = "bert" if config.model_type == "bert" else "gpt2"
    fused = optimizer.optimize_by_fusion(
        onnx.load_from_string(graph), kind, config.num_attention_heads, config.hidden_size
    )
    return bytes(fused.model.SerializeToString())


class Exported:
    def __init__(self, model: Any, tokens: Tensor, new_tokens: int, expected: Tensor) -> None:
        self.tokens, self.new_tokens, self.expected = tokens.numpy(), new_tokens, expected.numpy()
        names, example = ["tokens"], [tokens]
        if new_tokens:
            config = model.config
            names += ["positions", *(f"past_{index}" for index in range(2 * config.num_hidden_layers))]
            past = torch.zeros(len(tokens), config.num_key_value_heads, 2, config.head_dim)
            example += [torch.zeros_like(tokens), *(past.clone() for _ in names[2:])]
            self.empty = past[:, :, :0].numpy()
        self.names, file = names, io.BytesIO()
        growing = {name: {2: "keys"} for name in names[2:]}
        with torch.no_grad():
            module = (_Step if new_tokens else _Pass)(model).eval()
            torch.onnx.export(module, tuple(example), file, input_names=names, dynamic_axes=growing, dynamo=False)  # type: ignore[arg-type]
        self.graphs = [file.getvalue(), _optimised(file.getvalue(), model.config)]

    def _decode(self, session: Any) -> Any:
        tokens, past = [self.tokens], [self.empty] * len(self.names[2:])
        for position in range(self.new_tokens):
            feed = [tokens[-1], np.full_like(self.tokens, position), *past]
            logits, *past = session.run(None, dict(zip(self.names, feed, strict=True)))
            logits[..., 0] = -np.inf  # the end of the text, which `min_new_tokens` forbids
            tokens.append(logits.argmax(-1))
        return np.concatenate(tokens, 1)

    def work(self, threads: int) -> Callable[[], Any]:
        """The faster of the two graphs."""
        works = [self._work(graph, threads) for graph in self.graphs]
        return min(works, key=lambda work: min(timeit.repeat(work, number=1, repeat=2)))

    def _work(self, graph: bytes, threads: int) -> Callable[[], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next way
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

        def run() -> Any:
            return self._decode(session) if self.new_tokens else session.run(None, {"tokens": self.tokens})[0]

        np.testing.assert_allclose(run(), self.expected, rtol=1e-4, atol=1e-2)
        return run
