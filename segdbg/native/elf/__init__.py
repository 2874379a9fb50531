"""ELF files: on disk, as a process has loaded them, and as cores."""
