"""Small changes to the user's own files. All modules here but diffs.py import libcst, which is slow to load."""

# The names of the cures.
ONE_AT_A_TIME, ONE_WORKER, ONE_THREAD, REENTRANT_LOCK = "one at a time", "one worker", "one thread", "reentrant lock"
WAIT_AT_EXIT, COLLECT_IN_MAIN, KEEP_ALIVE = "wait at exit", "collect in the main thread", "keep alive"
