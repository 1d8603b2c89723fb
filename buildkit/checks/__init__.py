"""The checks of an image. They give verdicts, and change nothing."""
