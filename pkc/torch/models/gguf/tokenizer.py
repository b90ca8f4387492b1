"""A file's vocabulary as a transformers tokenizer that gives llama.cpp's tokens."""

import re
from typing import Any

import numpy as np
import tokenizers
import transformers
from gguf import TokenType
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from pkc.torch.models.gguf import words
from pkc.torch.models.gguf.metadata import BadFileError, Metadata, shown
from pkc.torch.models.gguf.vocabulary import Vocabulary

SPACE = "\u2581"  # as SentencePiece writes it
LONGEST_MERGED = 256  # characters: trying each cut of a token takes the square of its length
# Steps of other kinds of tokenizer, with the values that turn them off.
TURNED_OFF = dict.fromkeys(
    ["add_sep_token", "remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents"], False
)


def _merges_by_score(vocabulary: Vocabulary, notes: list[str]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that make the best token, so each cut of a token is a merge."""
    tokens = vocabulary.tokens
    ids = vocabulary.ids
    scores = vocabulary.settings.array("scores", len(tokens), np.zeros(len(tokens))).astype(np.float64)
    if len(np.unique(scores[vocabulary.types == TokenType.NORMAL])) == 1:
        notes.append("its tokens have no scores, so they merge in the order of their ids, which llama.cpp's do not")
    # Runs of spaces share one score, and the leftmost grows first. That is so if longer runs come first.
    ties = [
        number if token.strip(SPACE) else len(tokens) + LONGEST_MERGED - len(token) for token, number in ids.items()
    ]
    best_first = [
        tokens[number] for number in np.lexsort((ties, -scores)).tolist() if len(tokens[number]) <= LONGEST_MERGED
    ]
    known = {token: token for token in tokens}.get  # so that the merges hold no new strings
    return [
        (left, right)
        for token in best_first
        for cut in range(len(token) - 1, 0, -1)
        if (left := known(token[:cut])) and (right := known(token[cut:]))
    ]


def _stored_merges(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    tokens = vocabulary.tokens
    ids = vocabulary.ids
    merges = []
    for merge in vocabulary.settings.texts("merges"):
        left, _, right = merge.partition(" ")
        if left not in ids or right not in ids or left + right not in ids:
            raise BadFileError(f"its tokenizer has the merge {shown(merge)}, whose tokens are not in the vocabulary")
        merges.append((tokens[ids[left]], tokens[ids[right]]))
    return merges


def _set_up_sentencepiece(backend: Any, vocabulary: Vocabulary, notes: list[str]) -> None:
    has_prefix = vocabulary.settings.flag("add_space_prefix", True)
    scheme = "always" if has_prefix else "never"
    if (asked := vocabulary.settings.text("metaspace.prepend_scheme", scheme)) != scheme:
        notes.append(f"its prepend_scheme is {shown(asked)}, but as in llama.cpp a space {scheme} goes before a text")
    vocabulary.settings.allow_only("normalizer.nfc", False)
    unknown = vocabulary.roles["unk"]
    backend.model = models.BPE(
        vocabulary.ids,
        _merges_by_score(vocabulary, notes),
        unk_token=None if unknown is None else vocabulary.tokens[unknown],
        byte_fallback=True,
    )
    # Unlike Metaspace, this also puts a space before a text that starts with one, and after each special token.
    prefix = [normalizers.Prepend(SPACE)] if has_prefix else []
    backend.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE)])
    strip = [decoders.Strip(" ", left=1)] if has_prefix else []
    backend.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )


def _set_up_byte_level(backend: Any, vocabulary: Vocabulary, notes: list[str]) -> None:
    settings = vocabulary.settings
    settings.allow_only("metaspace.prepend_scheme", "never")
    name = settings.text("pre", "default")
    if name not in words.PATTERNS:
        raise settings.wrong("pre", f"one of {', '.join(sorted(words.PATTERNS))}")
    if "pre" not in settings:
        notes.append("it does not say how to split words, so its tokens are llama.cpp's guess. Convert the model again")
    backend.model = models.BPE(vocabulary.ids, _stored_merges(vocabulary), ignore_merges=name in words.LIKE_LLAMA_3)
    if settings.flag("normalizer.nfc", False):
        backend.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(tokenizers.Regex(each), "isolated") for each in words.PATTERNS[name]]
    # llama.cpp gives these no leading space, whatever add_space_prefix says.
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    backend.decoder = decoders.ByteLevel()


def _add_whole_tokens(backend: Any, vocabulary: Vocabulary, model_name: str) -> None:
    # Phi-3's swallow the spaces after them. No setting says so, and llama.cpp too goes by the name.
    is_phi_3 = re.search("phi-?3", model_name, re.IGNORECASE) is not None
    for types, is_special in [((TokenType.CONTROL, TokenType.UNKNOWN), True), ((TokenType.USER_DEFINED,), False)]:
        added = []
        for token in vocabulary.of_types(*types):
            strips = is_phi_3 and token not in ("<unk>", "<s>", "<|endoftext|>")
            added.append(tokenizers.AddedToken(token, special=is_special, normalized=False, rstrip=strips))
        backend.add_tokens(added)


def _framing(vocabulary: Vocabulary) -> Any:
    """What puts the first and last tokens round a text."""
    starts = vocabulary.is_sentencepiece or vocabulary.settings.text("pre", "") in words.LIKE_LLAMA_3
    frame = {}
    for role, default in {"bos": starts, "eos": False}.items():
        if vocabulary.settings.flag(f"add_{role}_token", default):
            number = vocabulary.roles[role]
            if number is None:
                raise BadFileError(f"its tokenizer adds a {role} token to each text, and it names none")
            frame[role] = {"id": role, "ids": [number], "tokens": [vocabulary.tokens[number]]}
    single = [piece for piece in ("bos", "$A", "eos") if piece in frame or piece == "$A"]
    second = [f"{piece.replace('$A', '$B')}:1" for piece in single]
    return processors.TemplateProcessing(single=single, pair=single + second, special_tokens=list(frame.values()))


def _chat_template(values: dict[str, Any]) -> str | dict[str, str] | None:
    """It stays text until transformers renders it in its sandbox."""
    default: str | None = Metadata(values, "tokenizer.").text("chat_template", None)
    others = Metadata(values, "tokenizer.chat_template.")
    for name in others.values:
        if not re.fullmatch(r"\w+", name):  # transformers makes a file's name of it
            raise BadFileError(f"it has a chat template with the name {shown(name)}, which is not a word")
    named = {name: others.text(name) for name in others.values}
    return named | ({} if default is None else {"default": default}) if named else default


def tokenizer(values: dict[str, Any], vocabulary: Vocabulary, context: int, notes: list[str]) -> Any:
    for key, value in TURNED_OFF.items():
        vocabulary.settings.allow_only(key, value)
    # transformers copies the tokenizer that it is given, through JSON, so it gets an empty one to fill afterwards.
    made = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(models.BPE()),
        chat_template=_chat_template(values),
        model_max_length=context,
        model_input_names=["input_ids", "attention_mask"],
        clean_up_tokenization_spaces=False,
    )
    backend = made.backend_tokenizer
    backend.post_processor = _framing(vocabulary)
    (_set_up_sentencepiece if vocabulary.is_sentencepiece else _set_up_byte_level)(backend, vocabulary, notes)
    _add_whole_tokens(backend, vocabulary, Metadata(values, "general.").text("name", ""))
    for role, number in vocabulary.roles.items():
        if number is not None:
            setattr(made, f"{role}_token", vocabulary.tokens[number])
    return made
