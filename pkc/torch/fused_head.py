"""Makes a transformers model train through `linear_cross_entropy`, with its own forward pass otherwise unchanged."""

import inspect
from typing import Any

from torch import Tensor, nn

from pkc.torch.linear_loss import linear_cross_entropy
from pkc.torch.losses import causal_lm_loss, next_tokens

_RESCALING = ("final_logit_softcapping", "logit_scale", "logits_scaling", "logits_soft_cap", "lm_head_multiplier")


def obstacle(model: Any) -> str | None:
    """Why the model's head cannot be fused with its loss."""
    head, config = model.get_output_embeddings(), model.config.get_text_config()
    if type(head) is not nn.Linear:
        return "its output layer is not a plain nn.Linear"
    if "forward" in vars(model) or "forward" in vars(head):
        return "another library has replaced its forward"
    changes = [name for name in _RESCALING if getattr(config, name, None) not in (None, 1)]
    return f"it changes the logits before the loss ({changes[0]})" if changes else None


class FusedForward:
    """The model's `forward`. While it trains with labels, the output layer hands its input straight to the loss."""

    def __init__(self, model: Any) -> None:
        self.model, self.head, self.active = model, model.get_output_embeddings(), False
        self.hidden: Tensor | None = None
        self.labels_position = list(self.__signature__.parameters).index("labels")

    def install(self) -> None:
        self.model.forward, self.model.loss_function, self.head.forward = self, self.loss, self.project

    @property
    def __signature__(self) -> inspect.Signature:
        """The Trainer and `generate` read it to learn what the model takes."""
        return inspect.signature(type(self.model).forward.__get__(self.model))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        labels = arguments[self.labels_position] if len(arguments) > self.labels_position else keywords.get("labels")
        fused = self.active = self.model.training and labels is not None
        try:
            output = type(self.model).forward(self.model, *arguments, **keywords)
        finally:
            self.active, self.hidden = False, None
        if not fused:
            return output
        if isinstance(output, tuple):
            return (output[0], None, *output[2:])
        return type(output)(**{name: value for name, value in output.items() if name != "logits"})

    def project(self, hidden: Tensor) -> Tensor:
        if not self.active:
            return nn.Linear.forward(self.head, hidden)
        self.hidden = hidden
        return hidden

    def loss(
        self,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int | None = None,
        num_items_in_batch: int | Tensor | None = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if not self.active:
            return causal_lm_loss(logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **kwargs)
        if logits is not self.hidden:
            raise RuntimeError("this model changes its logits before the loss: patch it with fused_loss=False")
        targets = next_tokens(labels, shift_labels, ignore_index, logits)
        return linear_cross_entropy(
            logits,
            self.head.weight,
            targets,
            linear_bias=self.head.bias,
            ignore_index=ignore_index,
            denominator=num_items_in_batch,
        )
