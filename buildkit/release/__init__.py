"""The order and overlap of the steps, the preflight, the gates and the record."""
