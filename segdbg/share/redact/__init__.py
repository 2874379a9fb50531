"""Find what is private in a report, and hide it."""
