"""Text embeddings, as a service and as a batch job."""
