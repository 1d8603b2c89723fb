"""`make bench`: the named measures of docs/benchmarks.md, on one engine."""
