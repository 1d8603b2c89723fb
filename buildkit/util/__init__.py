"""Plumbing: files, processes, tasks, progress, YAML and versions."""
