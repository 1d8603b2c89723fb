"""References, manifests, layers and the registry client."""
