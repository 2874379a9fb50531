"""Reads what the guard has recorded in a stopped process."""
