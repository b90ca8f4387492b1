"""`pkc generate` and `pkc serve`. They import `pkc.llm` only when they run, since the other commands need no PyTorch."""
