"""The checks of what a team puts into an image: its packages, its Serve applications and its jobs."""
