"""Machine code and its files."""
