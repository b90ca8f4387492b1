"""`pkc run`."""
