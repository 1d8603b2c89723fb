"""Run exact digests the way KubeRay will, in containers with no route out."""
