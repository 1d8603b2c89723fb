"""Run Ray in containers that have no route out."""
