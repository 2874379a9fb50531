"""Run a job once, or attach to a process, and report on what crashes in it."""
