"""`make bench`: every figure in docs/benchmarks.md, measured on one engine."""
