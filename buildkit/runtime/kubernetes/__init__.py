"""Throwaway Kubernetes: an API server for the smoke test, a whole node for `e2e`, and kubectl."""
