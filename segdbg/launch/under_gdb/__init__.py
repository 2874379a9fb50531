"""The launcher in which gdb starts the job's first process and stops it at a crash."""
