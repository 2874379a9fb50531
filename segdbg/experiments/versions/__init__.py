"""Other releases of the job's packages and of its Python: which there are, and running the job with one."""
