"""What the job inherits, the signals that reach it, and its output."""
