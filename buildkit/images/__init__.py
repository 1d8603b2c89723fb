"""Recipe -> Dockerfile, snapshot, fingerprint and image."""
