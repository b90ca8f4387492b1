"""A transformers model chooses its `loss_function` by its `loss_type`, at each call. pkc follows that choice."""

from typing import Any

from pkc.torch.ops.losses.causal_lm import causal_lm_loss
from pkc.torch.patching import head_losses
from pkc.torch.patching.subclasses import stored_as

LOSSES = {
    "ForCausalLMLoss": causal_lm_loss,
    "ForMaskedLMLoss": head_losses.masked_lm_loss,
    "ForTokenClassification": head_losses.token_classification_loss,
}


def in_place_of(loss: Any) -> Any:
    """pkc's loss, or the same one if pkc has none for it."""
    is_of_transformers = getattr(loss, "__module__", None) == "transformers.loss.loss_utils"
    return LOSSES.get(loss.__name__, loss) if is_of_transformers else loss


def is_chosen_by_type(model: Any) -> bool:
    """False if the model was given a function of its own."""
    is_given = vars(model).keys() & {"loss_function", "_loss_function"}
    return not is_given and isinstance(getattr(type(model), "loss_function", None), property)


@stored_as("chosen_loss")
def methods(model_class: Any) -> dict[str, Any]:
    inherited = getattr(model_class, "loss_function", None)
    if not isinstance(inherited, property):
        return {}
    choose: Any = inherited.fget

    def loss_function(self: Any) -> Any:
        return choose(self) if hasattr(self, "_loss_function") else in_place_of(choose(self))

    return {"loss_function": inherited.getter(loss_function)}
