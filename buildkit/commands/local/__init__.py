"""What `run` and `serve` are made of."""
