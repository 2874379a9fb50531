"""A watchdog process aborts a job that it thinks is stuck. Nothing faults."""

import os
import signal
import time


def wait_for_peers():
    job = os.getpid()
    if os.fork() == 0:
        os.kill(job, signal.SIGABRT)
        os._exit(0)
    time.sleep(60)


wait_for_peers()
