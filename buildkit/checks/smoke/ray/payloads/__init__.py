"""Programs that run inside the image under test. They are read as text, never imported."""
