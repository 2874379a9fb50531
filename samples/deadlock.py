"""The GIL against a mutex: it hangs for ever. Use `segdbg run --timeout 2`, or `segdbg attach`."""

import os
import threading

import native

# Its functions keep the GIL, as an extension's do unless they say otherwise.
cache = native.load("cache", holding_gil=True)


def refresh_in_background():
    cache.refresh()


def read(key):
    return cache.lookup(key)


threading.Thread(target=refresh_in_background, name="refresher", daemon=True).start()
native.load("cache").wait_for_refresh()
print(f"process {os.getpid()} is about to hang", flush=True)
read(key=7)
