"""`pkc check-model`."""
