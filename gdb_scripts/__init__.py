"""Runs inside gdb's Python: the standard library and `gdb` only, in syntax that Python 3.6 accepts."""
