"""The user's project: which files it has, what git says of them, and which packages it asks for."""
