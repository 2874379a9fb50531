"""The C libraries that are preloaded into a job. Installing segdbg builds them here."""
