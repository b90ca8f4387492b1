"""`patch` and `unpatch`."""
