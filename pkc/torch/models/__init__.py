"""What pkc knows of transformers' generation."""
