"""Tells a difference from noise, on a machine where the same work varies from run to run."""

import math
import statistics
from collections.abc import Sequence

DOUBT = 0.01


def median_bounds(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's 99% interval, which assumes nothing about the shape of the noise. It takes 8 values or more."""
    ordered, count = sorted(values), len(values)
    tails = [2 * sum(math.comb(count, below) for below in range(rank + 1)) / 2**count for rank in range(count // 2)]
    usable = sum(tail <= DOUBT for tail in tails)
    if not usable:
        raise SystemExit(f"{count} rounds cannot tell a difference from noise. Set ROUNDS to 8 or more.")
    return ordered[usable - 1], ordered[-usable]


def difference(baseline: Sequence[float], rival: Sequence[float]) -> str:
    """Both are seconds, one for each round. A round's two runs are neighbours in time, so they share its load."""
    added = [theirs - ours for ours, theirs in zip(baseline, rival, strict=True)]
    (low, high), usual = median_bounds(added), statistics.median(baseline)
    if low <= 0 <= high:
        return f"no measurable difference (within {math.ceil(100 * max(-low, high) / usual)}%)"
    middle = statistics.median(added)
    return f"{middle * 1000:+.0f} ms ({low * 1000:+.0f} to {high * 1000:+.0f}), {1 + middle / usual:.1f}x"
