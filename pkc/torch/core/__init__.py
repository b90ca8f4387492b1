"""What every op needs: its definition as a PyTorch operator, batching, derivatives and the fallback to stock."""
