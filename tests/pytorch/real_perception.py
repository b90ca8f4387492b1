"""Published models of images and sound, and the hashes of what they compute. It takes the options of perception.py.

It downloads 750 MB, and DETR needs timm. So the tests leave it to tools/check_perception.sh.
"""

import torch
import transformers
from perception import alone_and_in_a_batch, main, trained, transcribed


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    logits = alone_and_in_a_batch(lambda x: model(x).logits, torch.randn(3, 3, 224, 224))
    images, optimizer = torch.randn(3, 3, 64, 64), torch.optim.SGD(model.parameters(), 1e-3, 0.9)
    return logits, trained(model, lambda: model(images, labels=torch.arange(3)).loss, optimizer)


def detr():
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return alone_and_in_a_batch(lambda x: torch.cat(model(x)[:2], -1), torch.randn(2, 3, 200, 260))


def dinov2():
    """Another size than it was trained on resizes its positions."""
    model, images = transformers.AutoModel.from_pretrained("facebook/dinov2-small"), torch.randn(2, 3, 28, 42)
    return trained(
        model, lambda: model(images).pooler_output.square().mean(), torch.optim.SGD(model.parameters(), 1e-4)
    )


def whisper():
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    return alone_and_in_a_batch(lambda sound: transcribed(model, extractor, sound), torch.randn(2, 50000) / 10)


def wav2vec2():
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return alone_and_in_a_batch(lambda sound: model(sound).logits, torch.randn(2, 16000))


if __name__ == "__main__":
    main({work.__name__: work for work in (resnet, detr, dinov2, whisper, wav2vec2)})
