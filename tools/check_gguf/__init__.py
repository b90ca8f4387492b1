"""Compares `pkc.torch.load_gguf` with llama.cpp."""
