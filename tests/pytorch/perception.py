"""Small random models of images, sound and control, and the hashes of what they compute.

python tests/pytorch/perception.py [--backend NAME] [WORK ...]      prints the hashes
python tests/pytorch/perception.py > tests/pytorch/stored/perception_hashes.json
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from families import assert_same_bits, hash_of
from torch import distributions, nn

import pkc.torch as pt

STORED = Path(__file__).parent / "stored" / "perception_hashes.json"
STEPS = 20
RESNET = {"layer_type": "basic", "depths": [1, 1], "hidden_sizes": [10, 34], "embedding_size": 10, "num_labels": 5}
WAV2VEC2 = {
    "hidden_size": 20,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "vocab_size": 9,
}
WAV2VEC2 |= {"conv_dim": [12, 12], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 8}
WAV2VEC2 |= {"num_conv_pos_embedding_groups": 2, "mask_time_length": 2}
ENCODEC = {
    "num_filters": 4,
    "hidden_size": 12,
    "codebook_size": 16,
    "upsampling_ratios": [4, 2],
    "target_bandwidths": [24.0],
}
WHISPER = {
    "d_model": 12,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
}
WHISPER |= {"encoder_ffn_dim": 20, "decoder_ffn_dim": 20, "max_source_positions": 50, "init_std": 0.2}


def built(kind, model_type, settings):
    return kind.from_config(transformers.AutoConfig.for_model(model_type, **settings)).eval()


def alone_and_in_a_batch(function, batch):
    """It must give the same bits."""
    with torch.no_grad():
        together = function(batch)
        assert_same_bits(torch.cat([function(batch[row : row + 1]) for row in range(len(batch))]), together)
    return hash_of(together)


def trained(model, loss_of, optimizer):
    model.train()
    for _ in range(STEPS):
        loss_of().backward()
        optimizer.step()
        optimizer.zero_grad()
    return hash_of(*model.state_dict().values())


def resnet():
    model, images = built(transformers.AutoModelForImageClassification, "resnet", RESNET), torch.randn(3, 3, 21, 24)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)
    weights = trained(model, lambda: model(images, labels=torch.arange(3)).loss, optimizer)
    return weights, alone_and_in_a_batch(lambda x: model.eval()(x).logits, images)


def wav2vec2():
    model, sound = built(transformers.AutoModelForCTC, "wav2vec2", WAV2VEC2), torch.randn(2, 170)
    labels, optimizer = (
        torch.tensor([[1, 5, 5], [3, 2, -100]]),
        torch.optim.AdamW(model.parameters(), amsgrad=True, fused=True),
    )
    weights = trained(model, lambda: model(sound, labels=labels).loss, optimizer)
    return weights, alone_and_in_a_batch(lambda x: model.eval()(x).logits, sound)


def transcribed(model, extractor, sound):
    features = extractor(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    return model(features, decoder_input_ids=torch.tensor([[50258, 9, 4]] * len(sound))).logits


def whisper():
    model = built(transformers.AutoModelForSpeechSeq2Seq, "whisper", WHISPER)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    return alone_and_in_a_batch(lambda sound: transcribed(model, extractor, sound), torch.randn(2, 9000))


def encodec():
    model = built(transformers.AutoModel, "encodec", ENCODEC)
    for layer in model.quantizer.layers:
        layer.codebook.embed.normal_(0, 0.1)
    return alone_and_in_a_batch(lambda sound: model(sound).audio_values, torch.randn(2, 1, 77))


def diffusion():
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    model = diffusers.UNet2DModel(8, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, **blocks)
    scheduler, images = diffusers.DDPMScheduler(), torch.randn(2, 3, 8, 8)

    def loss():
        noise, times = torch.randn_like(images), torch.randint(1000, (2,))
        return F.mse_loss(model(scheduler.add_noise(images, noise, times), times).sample, noise)

    def drawn(seeds):
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return torch.from_numpy(pipeline(len(seeds), generators, 3, output_type="np").images)

    weights = trained(model, loss, torch.optim.AdamW(model.parameters(), fused=True))
    pipeline = diffusers.DDPMPipeline(model.eval(), scheduler)
    pipeline.set_progress_bar_config(disable=True)
    return weights, alone_and_in_a_batch(drawn, [7, 8])


def lstm():
    model, x = nn.LSTM(5, 11, 2, dropout=0.1, bidirectional=True), torch.randn(4, 3, 5)
    optimizer = torch.optim.Adagrad(model.parameters(), fused=True)
    return trained(model, lambda: (model(x)[0][..., :5] - x.roll(-1, 0)).square().mean(), optimizer)


def ppo():
    """A policy whose actions are squashed by tanh pushes points toward 0."""
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 5))
    for layer in model[::2]:
        nn.init.orthogonal_(layer.weight)

    def policy(states):
        mean, log_std, value = model(states).split([2, 2, 1], -1)
        squashed = distributions.TransformedDistribution(
            distributions.Normal(mean, (log_std - 2).exp()), distributions.TanhTransform()
        )
        return distributions.Independent(squashed, 1), value[:, 0]

    def loss():
        states = torch.rand(32, 2) - 0.5
        with torch.no_grad():
            old, values = policy(states)
            actions = old.sample()
            returns = -(states + actions).norm(dim=1)
        new, new_values = policy(states + 0.01)
        ratios, advantages = (new.log_prob(actions) - old.log_prob(actions)).exp(), returns - values
        clipped = torch.min(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages)
        return F.smooth_l1_loss(new_values, returns) - clipped.mean()

    return trained(model, loss, torch.optim.Adam(model.parameters()))


WORKS = {work.__name__: work for work in (resnet, wav2vec2, whisper, encodec, diffusion, lstm, ppo)}


def hash_of_work(work):
    """Call it inside the block. wav2vec 2.0 hides frames by NumPy's generator."""
    torch.manual_seed(0)
    np.random.seed(0)
    found = work()
    return found if isinstance(found, str) else " ".join(found)


def main(works):
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="auto")
    parser.add_argument("works", nargs="*", default=list(works))
    options = parser.parse_args()
    with pt.reproducible(options.backend):
        print(json.dumps({name: hash_of_work(works[name]) for name in options.works}, indent=1))


if __name__ == "__main__":
    main(WORKS)
