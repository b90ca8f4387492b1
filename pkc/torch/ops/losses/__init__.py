"""The losses and log-probabilities, alone and fused with a linear layer."""
