"""A stopped process or a core becomes facts, in one way for run, attach and core."""
