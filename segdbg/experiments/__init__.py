"""Run a job again, changed, and judge the outcomes."""
