"""Small changes to the user's own files. All but diffs.py import libcst, which is slow to load."""
