"""What is particular to each CPU."""
