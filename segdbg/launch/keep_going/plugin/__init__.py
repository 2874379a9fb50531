"""Copied into a temporary folder as `segdbg_keep_going`, and run by the job's own Python, from 3.8 on.

It imports nothing else of segdbg's. PYTEST_DONT_REWRITE
"""
