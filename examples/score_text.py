"""Scores a text with a language model: its perplexity, and a plot of each token's surprise."""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

import pkc

TOKENS_A_LINE, LINES = 40, 4


def score(model: Any, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The surprise of each token after the first, and the model's entropy there, in bits."""
    context, parts = model.config.max_position_embeddings, []
    for start in range(0, len(tokens) - 1, context):
        window = tokens[start : start + context + 1]
        with torch.inference_mode():
            logprobs, entropy = pkc.token_logprobs(model(window[None, :-1]).logits[0], window[1:], return_entropy=True)
        parts.append(torch.stack([-logprobs, entropy]))
    surprise, entropy = torch.cat(parts, dim=1) / math.log(2)
    return surprise, entropy


def plot(words: list[str], surprise: torch.Tensor, entropy: torch.Tensor, title: str, path: Path) -> None:
    starts = range(0, min(len(words), TOKENS_A_LINE * LINES), TOKENS_A_LINE)
    figure = Figure(figsize=(12, 2.3 * len(starts) + 0.5), layout="constrained")
    for axes, start in zip(figure.subplots(len(starts), sharey=True, squeeze=False)[:, 0], starts, strict=True):
        line = slice(start, start + TOKENS_A_LINE)
        places = range(len(words[line]))
        axes.bar(places, surprise[line], label="surprise")
        axes.plot(places, entropy[line], ".", color="black", label="expected surprise (entropy)")
        axes.set_xticks(places, words[line], rotation=60, ha="right", rotation_mode="anchor", parse_math=False)
        axes.set(xlim=(-1, TOKENS_A_LINE), ylabel="bits")
    figure.axes[0].legend(loc="upper right", ncols=2)
    figure.suptitle(title)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", nargs="?", type=Path, default=Path(__file__).with_name("lighthouse.txt"), help="a UTF-8 file"
    )
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--plot", type=Path, default=Path("surprise.png"))
    options = parser.parse_args()
    try:
        text = options.text.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    if len(tokens) < 2:
        parser.error(f"{options.text} must hold at least two tokens")

    surprise, entropy = score(AutoModelForCausalLM.from_pretrained(options.model), tokens)
    summary = f"perplexity {2 ** surprise.mean():.2f} over {len(surprise)} tokens"
    words = [str(tokenizer.decode([token])).replace("\n", "\\n") for token in tokens[1:].tolist()]
    plot(words, surprise, entropy, f"{options.model}: {summary}", options.plot)
    print(f"{summary}; the first {min(len(words), TOKENS_A_LINE * LINES)} are plotted in {options.plot}")


if __name__ == "__main__":
    main()
