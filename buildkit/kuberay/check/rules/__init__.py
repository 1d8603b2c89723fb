"""What can be wrong with a cluster. Each rule is a function that yields its findings."""
