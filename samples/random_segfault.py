"""A C++ extension that segfaults at a different step in every run."""

import random

import native

engine = native.load("engine")


def denoise(width):
    return engine.run_kernel(width)


def generate(steps):
    for step in range(steps):
        print(f"step {step}", flush=True)
        denoise(width=random.choice([256, 512, 768, 1024, 1000]))


generate(steps=10_000)
