"""What the kernel tells and allows: /proc, cgroups, ptrace and signals."""
