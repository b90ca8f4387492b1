"""Runs llama.cpp's converter on several models, with one import of PyTorch."""

import contextlib
import importlib
import json
import sys
from unittest import mock

if __name__ == "__main__":
    converter = importlib.import_module("convert_hf_to_gguf")
    for splitting, arguments in json.loads(sys.argv[1]):
        # It knows how a tokenizer splits words from a hash of its tokens, and so cannot for a made-up vocabulary.
        told = mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value=splitting)
        with told if splitting else contextlib.nullcontext():
            sys.argv = ["convert_hf_to_gguf.py", *arguments]
            converter.main()
