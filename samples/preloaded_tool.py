"""A profiler in LD_PRELOAD crashes on its own thread. The Python code is innocent."""

import os
import signal
import sys
import time

import native

tool = str(native.build("profiler"))
if os.environ.get("LD_PRELOAD") != tool:
    os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "LD_PRELOAD": tool})


def train():
    os.kill(os.getpid(), signal.SIGUSR1)  # asks the profiler for its samples so far
    time.sleep(60)


train()
