"""The order and overlap of the steps, the preflight, the record and pruning."""
