"""The default launcher: segdbg's own ptrace loop, which follows every process of the job."""
