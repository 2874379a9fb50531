"""Threads and their frames as lines, folded to fit a screen."""
