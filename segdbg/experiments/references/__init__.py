"""Finds the call that lost a reference. `auditor.py` runs inside the job, with the guard's audits."""
