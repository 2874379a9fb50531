"""What is particular to each CPU: `cpu.Cpu` is the interface, and each CPU has one file."""
