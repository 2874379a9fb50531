"""faulthandler sees the fault first and raises it again. It shows the Python line, but not the freed buffer."""

import faulthandler
import threading

import native

faulthandler.enable()
activations = native.load("activations")


def predict(batches):
    for size in batches:
        activations.reserve(size)
        activations.gelu(size)


threading.Thread(target=threading.Event().wait, name="progress", daemon=True).start()
predict([1_000, 1_000, 500_000])
