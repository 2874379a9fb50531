"""A script of the size that people really have, for `segdbg shrink`. It crashes on a tile size that has no kernel."""

import argparse
import ctypes
import json
import logging
import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

log = logging.getLogger("pipeline")

PALETTES = {
    "grey": [0, 64, 128, 192, 255],
    "warm": [12, 90, 170, 220, 250],
}
LARGEST_TILE = 1024
VERSION = "1.4"


@dataclass
class Settings:
    library: str
    width: int = 512
    frames: int = 4
    palette: str = "grey"
    seed: int = 0
    dry_run: bool = False
    tags: list = field(default_factory=list)

    def check(self):
        if self.width <= 0:
            raise ValueError("the width must be positive")
        if self.palette not in PALETTES:
            raise ValueError(f"unknown palette {self.palette}")
        return self


class Meter:
    def __init__(self):
        self.times = defaultdict(list)
        self.counts = Counter()

    @contextmanager
    def timing(self, name):
        start = time.perf_counter()
        try:
            yield
        finally:
            self.times[name].append(time.perf_counter() - start)

    def count(self, name, amount=1):
        self.counts[name] += amount

    def summary(self):
        lines = []
        for name, times in sorted(self.times.items()):
            lines.append(f"{name}: {statistics.mean(times) * 1000:.2f} ms")
        for name, amount in self.counts.most_common():
            lines.append(f"{name}: {amount}")
        return "\n".join(lines)


class Frame:
    def __init__(self, index, pixels):
        self.index = index
        self.pixels = pixels

    @property
    def brightness(self):
        return sum(self.pixels) / max(len(self.pixels), 1)

    def mapped(self, function):
        return Frame(self.index, [function(pixel) for pixel in self.pixels])

    def __repr__(self):
        return f"Frame({self.index}, {self.brightness:.1f})"


class Source:
    def __init__(self, settings):
        self.random = random.Random(settings.seed)
        self.count = settings.frames

    def __iter__(self):
        for index in range(self.count):
            pixels = [self.random.randrange(256) for _ in range(64)]
            yield Frame(index, pixels)


class Stage:
    name = "stage"

    def __init__(self, settings, meter):
        self.settings = settings
        self.meter = meter

    def apply(self, frame):
        raise NotImplementedError


class Gamma(Stage):
    name = "gamma"

    def apply(self, frame):
        self.meter.count("pixels", len(frame.pixels))
        return frame.mapped(lambda pixel: int(255 * math.pow(pixel / 255, 0.8)))


class Quantise(Stage):
    name = "quantise"

    def apply(self, frame):
        levels = PALETTES[self.settings.palette]
        return frame.mapped(lambda pixel: min(levels, key=lambda level: abs(level - pixel)))


class Engine:
    def __init__(self, path):
        self.lib = ctypes.CDLL(path)
        self.lib.run_kernel.argtypes = [ctypes.c_int]
        self.lib.run_kernel.restype = ctypes.c_int
        self.calls = 0

    def launch(self, tile):
        self.calls += 1
        log.debug("launching a kernel for %d", tile)
        status = self.lib.run_kernel(tile)
        if status < 0:
            raise RuntimeError(f"the kernel failed with {status}")
        return status


class Denoise(Stage):
    name = "denoise"

    def __init__(self, settings, meter):
        super().__init__(settings, meter)
        self.engine = Engine(settings.library)

    def tile_for(self, frame):
        if frame.index < 2:
            return 256
        return min(self.settings.width, LARGEST_TILE)

    def apply(self, frame):
        tile = self.tile_for(frame)
        self.meter.count("tiles")
        self.engine.launch(tile)
        return frame


class Pipeline:
    def __init__(self, settings):
        self.settings = settings
        self.meter = Meter()
        self.colour = [Gamma(settings, self.meter), Quantise(settings, self.meter)]
        self.denoise = Denoise(settings, self.meter)
        self.results = []

    def process(self, frame):
        for stage in self.colour:
            with self.meter.timing(stage.name):
                frame = stage.apply(frame)
        with self.meter.timing("denoise"):
            frame = self.denoise.apply(frame)
        self.results.append({"frame": frame.index, "brightness": frame.brightness})

    def run(self):
        for frame in Source(self.settings):
            log.info("processing %r", frame)
            self.process(frame)
        return self.results


def save(results, folder, settings):
    if settings.dry_run:
        return None
    path = os.path.join(folder, "results.json")
    with open(path, "w") as file:
        json.dump({"version": VERSION, "results": results}, file)
    return path


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libengine.so")
    parser.add_argument("--width", type=int, default=1000)
    parser.add_argument("--frames", type=int, default=4)
    parser.add_argument("--palette", choices=sorted(PALETTES), default="grey")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    return parser.parse_args(arguments)


def main(arguments):
    options = parse(arguments)
    logging.basicConfig(level=logging.DEBUG if options.verbose else logging.WARNING)
    settings = Settings(options.library, options.width, options.frames, options.palette, options.seed, options.dry_run)
    settings.check()
    pipeline = Pipeline(settings)
    with tempfile.TemporaryDirectory() as folder:
        save([], folder, settings)
        results = pipeline.run()
        print(save(results, folder, settings))
    print(pipeline.meter.summary())
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
