"""Relay the job's output and keep its tail."""
