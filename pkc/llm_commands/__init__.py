"""`pkc generate` and `pkc serve`. They import `pkc.llm` only when they run, since other commands need no PyTorch."""
