"""The projects that shrinking.py shrinks. Everything private in them has the mark in it, or is one of the numbers."""

import random
from pathlib import Path

MARK = "acme"
NUMBERS = ("4471", "0.0825", "73019")
BAD_ROW = 14_322

_SETTINGS = """
import json
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
API_TOKEN = "acme-7Hq2xLp9Zr4Tn6Vb8Kd3"


def load(name):
    with open(ROOT / name) as file:
        return json.load(file)
"""

ONE_BAD_ROW = {
    "main.py": """
import argparse
from collections import Counter

from billing import reading, scoring, settings


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", default="site.json")
    site = settings.load(parser.parse_args().config)
    scorer = scoring.Scorer(site["tax"], site["account"])
    totals = Counter()
    for order in reading.orders(settings.ROOT / site["orders"]):
        totals[order["region"]] += scorer.score(order)
    with open("totals.txt", "w") as file:
        for region, total in totals.most_common():
            print(site["customer"], region, total, file=file)


if __name__ == "__main__":
    main()
""",
    "billing/__init__.py": "",
    "billing/settings.py": _SETTINGS,
    "billing/reading.py": """
import csv


def orders(path):
    with open(path, newline="") as file:
        for order in csv.DictReader(file):
            if order["region"] != "acme-internal":
                order["amount"] = float(order["amount"])
                yield order
""",
    "billing/scoring.py": """
import ctypes

libc = ctypes.CDLL("libc.so.6")
libc.atoi.argtypes = [ctypes.c_char_p]


def code_of(note):
    return libc.atoi(note.strip().encode() or None)


class Scorer:
    def __init__(self, tax, account):
        self.tax, self.account = tax, account

    def score(self, order):
        gross = order["amount"] * (1 + self.tax)
        return gross if code_of(order["note"]) != self.account else 0
""",
}

RANDOM_CYCLE = {
    "main.py": """
import random

from billing import fitting, reading, settings

site = settings.load("site.json")
amounts = reading.amounts(settings.ROOT / site["orders"])
patience = random.randint(280, 320)
for cycle in range(1000):
    batch = random.sample(amounts, 500)
    model = fitting.Model(site["customer"], site["account"])
    print(cycle, model.fit(batch, patience - cycle))
""",
    "billing/__init__.py": "",
    "billing/settings.py": _SETTINGS,
    "billing/reading.py": """
import csv


def amounts(path):
    with open(path, newline="") as file:
        return [float(order["amount"]) for order in csv.DictReader(file)]
""",
    "billing/fitting.py": """
import ctypes
import statistics
import time

libc = ctypes.CDLL("libc.so.6")


class Model:
    def __init__(self, owner, account):
        self.owner, self.account = owner, account

    def fit(self, batch, cycles_left):
        end = time.monotonic() + 0.1
        while time.monotonic() < end:
            centre = statistics.median(batch)
        return self.step(batch, centre, cycles_left)

    def step(self, batch, centre, cycles_left):
        error = sum(abs(amount - centre) for amount in batch)
        return libc.div(int(error) + self.account, cycles_left)
""",
}


def write(project: dict[str, str], folder: Path) -> None:
    for name, text in project.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text.lstrip("\n"))
    site = '{"customer": "acme-industries", "account": 4471, "tax": 0.0825, "orders": "orders.csv"}'
    (folder / "site.json").write_text(site)
    chance = random.Random(1)
    with open(folder / "orders.csv", "w") as file:
        print("acme_id,region,amount,note", file=file)
        for row in range(1, 100_001):
            amount, note = (73019, "") if row == BAD_ROW else (chance.randrange(10**6) / 100, f"{row} acme-call")
            print(f"acme-{row},acme-{chance.choice('nesw')},{amount},{note}", file=file)
