"""The user's data as grids of values: read, cut down, made up, and written as source. No process is run here."""
