"""A core file becomes a target for capture."""
