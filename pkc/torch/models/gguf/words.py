"""How each byte-level tokenizer splits text into words before it merges. A file has only a name for that."""

_ENDINGS = r"'s|'t|'re|'ve|'m|'ll|'d"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT_2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _like_gpt_4(number: str) -> str:
    return rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+|{number}|{_SIGNS}[\r\n]*|{_SPACES}"


def _by_case(ending: str, number: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}|{_SIGNS}[\r\n/]*|{_SPACES}"


_LLAMA_3 = "llama3 llama-v3 llama-bpe falcon3 midm-2.0"
_TEKKEN = "tekken pixtral"
# Each pattern splits the pieces that the one before it left.
_PATTERNS = {
    "default": [r"[\p{P}$+<=>^~|]+", _GPT_2, r"\p{N}+", "[0-9]{3}"],
    "gpt-2 phi-2 mpt olmo gigachat a.x-4.0 mellum trillion granite-docling": [_GPT_2],
    "smollm starcoder refact command-r minerva-7b": [_DIGIT, _GPT_2],
    f"{_LLAMA_3} dbrx smaug-bpe": [_like_gpt_4(_THREE_DIGITS)],
    "qwen2 deepseek-r1-qwen megrez stablelm2": [_like_gpt_4(_DIGIT)],
    _TEKKEN: [_by_case("", _DIGIT)],
    "gpt-4o llama4": [_by_case(f"(?i:{_ENDINGS})?", _THREE_DIGITS)],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", _DIGIT],
}
PATTERNS = {name: patterns for names, patterns in _PATTERNS.items() for name in names.split()}
# These take a word that is in the vocabulary as it is, and start each text with a token unless the file says otherwise.
LIKE_LLAMA_3 = frozenset(f"{_LLAMA_3} {_TEKKEN}".split())
