"""The benchmark of pkc.llm beside llama.cpp."""
