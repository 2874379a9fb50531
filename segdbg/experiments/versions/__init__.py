"""Other releases of the job's packages: which there are, and running the job with one."""
