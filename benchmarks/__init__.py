"""`make bench`: every figure in docs/benchmarks.md, measured in one run on one engine."""
