"""Find gdb, speak MI to it, serve it a stopped process, and have it unwind."""
