"""Read Python projects, and resolve their packages with uv."""
