"""Report folders, and reading a saved report or bundle."""
