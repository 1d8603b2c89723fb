"""What an app runs."""
