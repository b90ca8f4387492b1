"""Generates text on a CPU. A reply depends on the model, the prompt, the options and the seed alone."""

try:
    from pkc.llm.llm import LLM
    from pkc.llm.sequence import Reply
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pkc.llm needs {error.name}: install pkc with its `llm` extra", name=error.name
    ) from error

__all__ = ["LLM", "Reply"]
