"""/proc, ELF files, packages, the GPU stack and the CPU. Never imports the job's packages."""
