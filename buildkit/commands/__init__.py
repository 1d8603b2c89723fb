"""The work of the commands that are no part of a release."""
