"""The job's machine, packages, GPU stack, rank and variables. The job's packages are never imported."""
