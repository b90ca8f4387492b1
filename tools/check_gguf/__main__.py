"""Compares `pkc.torch.load_gguf` with llama.cpp: logits and tokens for each family, and a real model's divergence.

    tools/build_llama_cpp.sh FOLDER llama
    PYTHONPATH=tools python -m check_gguf FOLDER [--only families vocabularies divergence] [--store]

It needs a C++ compiler and sentencepiece, and downloads SmolLM2-135M. --store rewrites the files of the tests.
"""

import argparse
import json
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers

import pkc.torch
from check_gguf import families, texts
from check_gguf.peer import Peer
from pkc.torch.models.gguf import reader
from pkc.torch.models.gguf.tokenizer import tokenizer as tokenizer_of
from pkc.torch.models.gguf.vocabulary import Vocabulary

Results = Iterator[tuple[bool, str]]

STORED = Path(__file__).parents[2] / "tests/pytorch/stored/gguf"
TOKENS = [(37 * place + 11) % 340 + 5 for place in range(40)]
STORED_PLACES = 3
MIXES_OF_THE_WIDE = ("Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_XS", "IQ3_S", "TQ2_0", "F16", "BF16")
VOCABULARIES = "llama-spm llama-bpe phi-3 qwen2 gpt-2 starcoder refact command-r deepseek-coder mpt"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M"
REAL_MIXES = ("Q8_0", "Q4_K_M", "Q4_0")
WINDOWS, WINDOW = 4, 512
MOST_DIVERGENCE = 1.1  # times llama.cpp's
FLOAT_ERROR, INT8_ERROR = 2e-3, 0.1  # llama.cpp's GELU is a table in float16, and random models magnify rounding


def _logits(model: Any, tokens: list[int]) -> Any:
    return model(torch.tensor([tokens])).logits[0].numpy()


def _error(found: Any, wanted: Any) -> float:
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _same_tokens(peer: Peer, path: Path, tokenizer: Any) -> tuple[bool, str]:
    samples = texts.HARD + texts.drawn(2000, list(tokenizer.get_added_vocab())[:8])
    pairs = zip(samples, tokenizer(samples).input_ids, peer.tokens(path, samples), strict=True)
    others = sorted((text for text, ours, theirs in pairs if ours != theirs), key=len)
    example = f", but not {others[0]!r}" if others else ""
    return not others, f"llama.cpp's tokens for {len(samples) - len(others)} of {len(samples)} texts{example}"


def _quantised(peer: Peer, path: Path) -> tuple[bool, str]:
    """Each rounds its activations, so both are held to llama.cpp's logits for the same weights in float32."""
    exact = peer.logits(peer.quantize(path, path.with_suffix(".expanded"), "F32"), TOKENS, in_float32=True)
    ours = _error(_logits(pkc.torch.load_gguf(path)[0], TOKENS), exact)
    theirs = _error(peer.logits(path, TOKENS), exact)
    return ours < max(INT8_ERROR, 1.5 * theirs), f"{path.stem}: off by {ours:.1e}, and llama.cpp by {theirs:.1e}"


def _store(peer: Peer, scratch: Path) -> None:
    STORED.mkdir(exist_ok=True)
    expected = {}
    for name in families.FAMILIES:
        path = scratch / f"{name}.Q8_0.gguf"
        shutil.copy(path, STORED / f"{name}.gguf")
        logits = peer.logits(path.with_suffix(".expanded"), TOKENS, in_float32=True)
        np.save(STORED / f"{name}.npy", logits[-STORED_PLACES:])
        expected[name] = {"tokens": peer.tokens(path, texts.HARD), "ends": peer.end_ids(path)}
    (STORED / "expected.json").write_text(json.dumps({"inputs": TOKENS, "texts": texts.HARD, **expected}) + "\n")


def check_families(peer: Peer, scratch: Path) -> Results:
    cases = families.FAMILIES | families.VARIANTS
    originals = {name: families.save(family, scratch / name) for name, family in cases.items()}
    jobs = []
    for name, family in cases.items():
        for mix in ("F32", "Q8_0"):
            output = ["--outtype", mix.lower(), "--outfile", str(scratch / f"{name}.{mix}.gguf")]
            jobs.append((family.splitting, [str(scratch / name), "--model-name", name, *output]))
    peer.convert(jobs)
    for name, original in originals.items():
        path = scratch / f"{name}.F32.gguf"
        model, tokenizer = pkc.torch.load_gguf(path)
        logits = _logits(model, TOKENS)
        errors = _error(logits, peer.logits(path, TOKENS, in_float32=True)), _error(logits, _logits(original, TOKENS))
        yield max(errors) < FLOAT_ERROR, f"{path.stem}: {errors[0]:.1e} from llama.cpp, {errors[1]:.1e} from its source"
        yield _quantised(peer, scratch / f"{name}.Q8_0.gguf")
        passed, line = _same_tokens(peer, path, tokenizer)
        yield passed, f"{name}: {line}"
    for mix in MIXES_OF_THE_WIDE:
        yield _quantised(peer, peer.quantize(scratch / "llama-wide.F32.gguf", scratch / f"llama-wide.{mix}.gguf", mix))


def check_vocabularies(peer: Peer, scratch: Path) -> Results:
    """Real vocabularies, with the tokens of their models' own tokenizers, which llama.cpp keeps for its tests."""
    for name in VOCABULARIES.split():
        path = peer.source / f"models/ggml-vocab-{name}.gguf"
        values = reader.read([path]).values
        tokenizer = tokenizer_of(values, Vocabulary(values), 2**20, [])
        samples = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        wanted = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
        found = tokenizer(samples, add_special_tokens=False).input_ids
        right = sum(ours == theirs for ours, theirs in zip(found, wanted, strict=True))
        passed, line = _same_tokens(peer, path, tokenizer)
        yield passed and right == len(samples), f"{name}: {right} of {len(samples)} stored cases, and {line}"


def _divergence(logits: Any, exact: Any) -> float:
    ours, theirs = (torch.from_numpy(each).double().log_softmax(-1) for each in (logits, exact))
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())


def check_divergence(peer: Peer, scratch: Path) -> Results:
    folder = Path(huggingface_hub.hf_hub_download(REAL_MODEL, "config.json")).parent
    original = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)(texts.PROSE, verbose=False).input_ids
    windows = [tokens[start : start + WINDOW] for start in range(0, WINDOWS * WINDOW, WINDOW)]
    exact = [_logits(original, window) for window in windows]
    source = scratch / "real.F32.gguf"
    peer.convert([(None, [str(folder), "--outtype", "f32", "--outfile", str(source)])])
    for mix in REAL_MIXES:
        path = peer.quantize(source, scratch / f"real.{mix}.gguf", mix)
        model, tokenizer = pkc.torch.load_gguf(path)
        with pkc.torch.reproducible():
            found = [_logits(model, window) for window in windows]
        ours = np.mean(list(map(_divergence, found, exact)))
        theirs = np.mean(list(map(_divergence, (peer.logits(path, window) for window in windows), exact)))
        line = f"{REAL_MODEL} in {mix}: KL {ours:.5f}, which is {ours / theirs:.3f} times llama.cpp's {theirs:.5f}"
        yield bool(ours <= MOST_DIVERGENCE * theirs), line
    passed, line = _same_tokens(peer, path, tokenizer)
    yield passed, f"{REAL_MODEL}: {line}"


CHECKS = {"families": check_families, "vocabularies": check_vocabularies, "divergence": check_divergence}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a folder from tools/build_llama_cpp.sh")
    parser.add_argument("--source", type=Path, help="llama.cpp's source, if that is not FOLDER/source")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    parser.add_argument("--store", action="store_true")
    options = parser.parse_args()
    if options.store and "families" not in options.only:
        parser.error("--store needs the check of the families")
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", ".*expanded to float32")
    failures = 0
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        scratch = (options.keep or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        peer = Peer(options.build.resolve(), (options.source or options.build / "source").resolve(), scratch)
        for name in options.only:
            for passed, line in CHECKS[name](peer, scratch):
                print("ok    " if passed else "FAILED", line, flush=True)
                failures += not passed
        if options.store:
            _store(peer, scratch)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
