"""A held process becomes a saved report and a notice to the user."""
