"""Tests that a rate is more than chance."""

from math import log

_FALSE_ALARMS = 1e-3


def beyond_chance(hits: int, count: int, usual_rate: float, looks: int = 1) -> bool:
    """Whether so many hits would turn up in fewer than 1 run in 1,000, over all the places that were looked at.

    It uses the Chernoff bound, which errs towards silence.
    """
    rate = hits / max(count, 1)
    usual = min(max(usual_rate, 0.01), 0.99)
    divergence = sum(p * log(p / q) for p, q in ((rate, usual), (1 - rate, 1 - usual)) if p > 0)
    return rate > usual and count * divergence > log(looks / _FALSE_ALARMS)


def stands_out(hits: int, count: int, all_hits: int, total: int, looks: int = 1) -> bool:
    """Whether a part's rate is at least twice that of the rest, 10 points above it, and beyond chance."""
    if count in (0, total):
        return False
    rest = (all_hits - hits) / (total - count)
    is_large = hits / count >= max(2 * rest, rest + 0.1)
    return is_large and beyond_chance(hits, count, max(rest, 1 / (total - count)), looks)
