"""Made-up inputs for a model, in the shapes that its configuration asks for."""

from typing import Any

SAMPLES, FRAMES = 16000, 100  # of sound, and of a spectrogram


def _image(config: Any) -> tuple[int, ...]:
    size = getattr(config, "image_size", 224)
    frames = [config.num_frames] if hasattr(config, "num_frames") else []  # of a video
    return *frames, getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size)


def _sound(config: Any) -> tuple[int, ...]:
    if config.model_type == "audio-spectrogram-transformer":  # whose features have this name
        return config.max_length, config.num_mel_bins
    is_codec = hasattr(config, "codebook_size") and hasattr(config, "sampling_rate")
    return (getattr(config, "audio_channels", 1), SAMPLES) if is_codec else (SAMPLES,)


def _spectrogram(config: Any) -> tuple[int, ...]:
    config = getattr(config, "encoder_config", config)
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):  # Whisper takes one length alone
        return config.num_mel_bins, 2 * config.max_source_positions
    names = ("feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins")
    return FRAMES, next((getattr(config, name) for name in names if hasattr(config, name)), 80)


# By the name of a model's main input, where that is not tokens: the shape of one sample.
SHAPES = {"pixel_values": _image, "input_values": _sound, "input_features": _spectrogram}
