"""Find gdb, speak MI, launch or open a target."""
