"""Forks a worker for each argument, WORK:SIGNAL:WHY, and signals it as a supervisor would. Prints how each ended.

The tests copy it to a file with a real supervisor's name.
"""

import ctypes
import faulthandler
import os
import select
import signal
import sys
import time


def sleeps():
    time.sleep(600)


def locks():
    """With the GIL held, so no Python handler ever runs."""
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def has_no_handler():
    signal.signal(signal.SIGABRT, signal.SIG_DFL)
    sleeps()


def has_faulthandler():
    signal.signal(signal.SIGABRT, signal.SIG_DFL)
    faulthandler.enable()
    sleeps()


def crashes():
    """Under `preload` it then sleeps, for as long as its capture takes."""
    ctypes.string_at(0)


def end(pid, number, gone):
    os.kill(pid, number)
    if not select.select([gone], [], [], 1 if work == "locks" else 600)[0]:
        os.kill(pid, signal.SIGKILL)


def on_hard_timeout(*arguments):
    end(*arguments)


def wait_until_stuck(pid):
    while open(f"/proc/{pid}/stat").read().split()[2] not in "SZ":  # noqa: SIM115
        time.sleep(0.005)


for work, name, why in (argument.split(":") for argument in sys.argv[1:]):
    gone, alive = os.pipe()
    if not (pid := os.fork()):
        for number in (signal.SIGABRT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda *_: os._exit(3))
        os.write(alive, b".")
        globals()[work]() if work else time.sleep(600)
    os.close(alive)
    os.read(gone, 1)
    wait_until_stuck(pid)
    (on_hard_timeout if why == "limit" else end)(pid, signal.Signals[name], gone)
    status = os.wait()[1]
    print(os.WEXITSTATUS(status) or -os.WTERMSIG(status), flush=True)
