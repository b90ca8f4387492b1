"""The models of `pkc bench-models` that read no text. They have the sizes of published ones, and random weights."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

Built = tuple[Any, tuple[Tensor, ...]]  # a model, and its inputs
TRAINED = "resnet_train"


def _of_images(model_type: str, batch: int, **settings: Any) -> Built:
    config = transformers.AutoConfig.for_model(model_type, num_labels=1000, **settings)
    model = transformers.AutoModelForImageClassification.from_config(config)
    images = torch.randn(batch, 3, 224, 224)
    # One pass sets the running statistics. Without them the activations would fade to slow subnormal numbers.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images)
    return model, (images,)


def _resnet() -> Built:
    return _of_images("resnet", 8, layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])


def _wav2vec2() -> Built:
    """The base model, on five seconds of sound."""
    return transformers.AutoModelForCTC.from_config(transformers.AutoConfig.for_model("wav2vec2")), (
        torch.randn(1, 80000),
    )


def _unet() -> Built:
    """DDPM's, for images of 32 x 32."""
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
    )
    return model, (torch.randn(4, 3, 32, 32), torch.full((4,), 500.0))


BUILDERS: dict[str, Callable[[], Built]] = {
    "resnet": _resnet,
    TRAINED: _resnet,
    "convnext": lambda: _of_images("convnext", 4),
    "mobilenet": lambda: _of_images("mobilenet_v2", 8),
    "wav2vec2": _wav2vec2,
    "unet": _unet,
    "lstm": lambda: (torch.nn.LSTM(512, 512, 2), (torch.randn(64, 32, 512),)),
}


def built(case: str, dtype: torch.dtype) -> Built:
    torch.manual_seed(0)
    model, inputs = BUILDERS[case]()
    return model.to(dtype).train(case == TRAINED), tuple(each.to(dtype) for each in inputs)


def work_of(case: str, model: Any, inputs: tuple[Tensor, ...]) -> Callable[[], Any]:
    if case != TRAINED:
        return torch.inference_mode()(lambda: model(*inputs)[0])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        model(*inputs, labels=torch.arange(len(inputs[0]))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
