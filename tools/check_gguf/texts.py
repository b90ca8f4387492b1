"""Texts to tokenise and to score."""

import random
from pydoc_data import topics

PROSE = "\n".join(topics.topics[name] for name in ("execmodel", "objects", "exceptions", "import", "customization"))
# They avoid two places where pkc follows a model's own tokenizer, and llama.cpp does not: Qwen's "</s>" is plain text,
# and Phi-3's special tokens also swallow spaces that are not ASCII.
HARD = [
    "",
    " ",
    "The name is bound.",
    " the  name   is\tbound \n\n  to it\r\n",
    "It's THEY'LL 1234567 3.14 (a+b)=c;",
    " " * 37 + "x",
    "na\u00efve \u4e2d\u6587 \U0001f642 \u0416\u0443\u043a",
    "<s>one two<|im_end|>\n<|im_start|> three<|end|> four<|endoftext|>",
]
_PIECES = [
    *" \n\t'.,-=/_0179aeAZ",
    "  ",
    "    ",
    "\r\n",
    "'ll",
    "'S",
    "...",
    "\u00e9",
    "\u4e2d",
    "\U0001f999",
    "x\u00a0",
]


def drawn(count: int, special: list[str]) -> list[str]:
    """Words, runs of signs and spaces, and special tokens, in any order."""
    generator = random.Random(0)
    pools = [_PIECES, _PIECES, _PIECES, PROSE.split(), PROSE.split(), special or _PIECES]
    lengths = (generator.randrange(1, 24) for _ in range(count))
    return ["".join(generator.choice(generator.choice(pools)) for _ in range(length)) for length in lengths]
