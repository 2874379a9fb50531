"""A pasted log becomes facts."""
