"""GGUF files as transformers models. Only `loading` can be imported without transformers and gguf."""
