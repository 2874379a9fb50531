"""Start or seize a process tree, hold one process still, and serve it to gdb."""
