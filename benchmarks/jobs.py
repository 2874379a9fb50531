"""The jobs that overhead.py measures."""

# Each does a fixed amount of work, so that its counts repeat.
HEALTHY = {
    "pure Python": "sum(n * n for n in range(5_000_000))",
    "500 children": """
import subprocess
for _ in range(500):
    subprocess.run(["true"])
""",
    "2,000 threads": """
import threading
for _ in range(2000):
    thread = threading.Thread()
    thread.start()
    thread.join()
""",
    "10,000 handled signals": """
import signal
signal.signal(signal.SIGALRM, lambda *_: None)
for _ in range(10_000):
    signal.raise_signal(signal.SIGALRM)
""",
}

CTYPES_CRASH = """
import ctypes
ctypes.string_at(0)
"""

TORCH_CRASH = """
import torch
torch.sparse_coo_tensor([[1 << 40]], [1.0], (4,), check_invariants=False).to_dense()
"""

THREADS_CRASH = """
import ctypes, threading
for _ in range({threads} - 1):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
ctypes.string_at(0)
"""

LARGE_CRASH = """
import ctypes
ballast = b"x" * ({megabytes} << 20)
ctypes.string_at(0)
"""

LOUD = """
import os, sys
block = b"x" * 79 + b"\\n"
for _ in range({megabytes} * 16):
    os.write(2, block * 819 + b"x" * 16)
print(flush=True)
sys.stdin.read()
"""

# Prints the longest time for which its main thread did not run, each time that it is asked.
PAUSE_METER = """
import select, sys, threading, time
for _ in range(8):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
longest, last = 0, time.monotonic()
while True:
    asked = select.select([sys.stdin], [], [], 0.0005)[0]
    now = time.monotonic()
    longest, last = max(longest, now - last), now
    if asked:
        if not sys.stdin.readline():
            break
        print(longest, flush=True)
        longest = 0
"""

WORKERS_CRASH = """
import ctypes, os, time
start, go = os.pipe()
for _ in range({workers}):
    if os.fork() == 0:
        os.read(start, 1)
        ctypes.string_at(0)
began = time.monotonic()
os.write(go, bytes({workers}))
for _ in range({workers}):
    os.wait()
print(time.monotonic() - began)
"""

CRASHES_IN_TURN = """
import ctypes, os
for _ in range({count}):
    if os.fork() == 0:
        ctypes.string_at(0)
    os.wait()
"""

TORCH_TRAINING = """
import torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(500):
    loss = torch.nn.functional.cross_entropy(model(torch.randn(64, 64)), torch.randint(10, (64,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

JSON_ROUND_TRIPS = """
import json
rows = [{"id": n, "name": f"row {n}", "tags": ["a", "b", str(n)], "score": n / 7} for n in range(20_000)]
for _ in range(15):
    rows = json.loads(json.dumps(rows))
"""
