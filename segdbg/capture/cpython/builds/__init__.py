"""Which build of CPython a process runs, and where that build keeps each field."""
