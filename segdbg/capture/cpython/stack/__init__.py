"""One thread's chain of Python frames, in each form that CPython has had for it."""
