"""The ops on tensors of (batch, channels, *space)."""
