"""The operators of search and of graphs."""

from pkc.torch.block.operators.retrieval import bags, distances, margins, ranks  # noqa: F401
