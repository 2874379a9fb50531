"""A forked child waits for OpenMP threads that only its parent has. It hangs: use `segdbg run --timeout 2`."""

import os

import native

sums = native.load("sums", "-fopenmp")


def work():
    return sums.count_threads()


work()
if os.fork() == 0:
    print(f"process {os.getpid()} is about to hang", flush=True)
    work()
else:
    os.wait()
