"""pkc's random stream, SplitMix64, in PyTorch's own ops. int64 wraps as the stream's unsigned integers do."""

from torch import Tensor

from pkc.torch.core.conversions import as_signed

_GOLDEN, _FIRST_MIXER, _SECOND_MIXER = (
    as_signed(word, "word") for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def top_bits(z: Tensor, count: int) -> Tensor:
    """A shift of int64 would bring the sign in."""
    return (z >> (64 - count)).bitwise_and_((1 << count) - 1)


def random_words(seed: Tensor | int, index: Tensor) -> Tensor:
    """The stream's 64 bits at each index."""
    z: Tensor = (index * _GOLDEN).bitwise_xor(seed).add_(_GOLDEN)
    z.bitwise_xor_(top_bits(z, 64 - 30)).mul_(_FIRST_MIXER)
    z.bitwise_xor_(top_bits(z, 64 - 27)).mul_(_SECOND_MIXER)
    return z.bitwise_xor_(top_bits(z, 64 - 31))
