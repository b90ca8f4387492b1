"""TRL's GRPO is exactly on-policy in the block: its trainer scores the very logits that its rollout drew from."""

import datasets
import pytest
import torch
import trl
from families import assert_same_bits, build
from generating import block, tokenizer_of  # noqa: F401
from trl.kernels import ChunkedLogProbFunction

PROMPTS = ["w5", "w9 w8 w7 w6 w5 w4 w10", "w11 w12 w13"]
TEMPERATURE = 0.7


class Trainer(trl.GRPOTrainer):
    """TRL keeps nothing of a rollout but its tokens, so this keeps both sides."""

    def _generate_single_turn(self, *arguments):
        generate = self.model.generate

        def keeping(**options):
            self.rollout = generate(**options, return_dict_in_generate=True, output_logits=True, output_scores=True)
            return self.rollout.sequences

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.model, "generate", keeping)
            return super()._generate_single_turn(*arguments)

    def _get_per_token_logps_and_entropies(self, model, input_ids, attention_mask, count, *others, **options):
        result = super()._get_per_token_logps_and_entropies(model, input_ids, attention_mask, count, *others, **options)
        self.scored = input_ids, attention_mask[:, -count:] == 1, result[0].detach()
        return result


def by_trls_formula(logits, tokens):
    """TRL's head is a product and its own formula for the log-softmax. A product with the identity is exact."""
    rows, identity = logits.flatten(0, 1), torch.eye(logits.shape[-1])
    return ChunkedLogProbFunction.apply(rows, identity, None, tokens.flatten(), TEMPERATURE, 32768)[0].view(
        tokens.shape
    )


@pytest.mark.parametrize(
    ("family", "dtype", "autocast"),
    [
        ("gpt2", torch.float32, False),
        ("llama", torch.float32, False),
        ("llama", torch.bfloat16, False),
        ("llama", torch.float32, True),
    ],
    ids=["gpt2", "float32", "bfloat16", "autocast"],
)
def test_the_trainers_log_probabilities_are_the_rollouts(family, dtype, autocast, tmp_path):
    options = trl.GRPOConfig(
        tmp_path,
        use_cpu=True,
        bf16=autocast,
        max_steps=1,
        per_device_train_batch_size=6,
        num_generations=2,
        max_completion_length=6,
        temperature=TEMPERATURE,
        disable_dropout=True,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(
        build(family, dtype),
        lambda completions, **others: [float(len(each)) for each in completions],
        options,
        datasets.Dataset.from_dict({"prompt": PROMPTS}),
        processing_class=tokenizer_of(),
    )
    trainer.train()

    sequences, is_token, trained = trainer.scored
    order = [trainer.rollout.sequences.tolist().index(row) for row in sequences.tolist()]  # TRL shuffles them
    tokens = sequences[:, -is_token.shape[1] :]
    logits = torch.stack(trainer.rollout.logits, 1)[order]
    assert_same_bits(trained[is_token], by_trls_formula(logits, tokens)[is_token])
    drawn = trainer.model.compute_transition_scores(trainer.rollout.sequences, trainer.rollout.scores, None, True)
    torch.testing.assert_close(trained[is_token], drawn[order][is_token], rtol=0, atol=2e-6)
