"""`segdbg shrink`: the least of a script, or of a pytest run, that still crashes."""
