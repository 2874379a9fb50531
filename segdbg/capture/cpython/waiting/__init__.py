"""What Python code waits for: suspended tasks, the locks of threads, and their names."""
