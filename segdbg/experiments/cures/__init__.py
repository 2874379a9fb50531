"""`segdbg investigate`: what to try, and whether it cures the crash."""
