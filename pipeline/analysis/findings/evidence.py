"""A finding, and the test that a rate is more than chance."""

from math import log
from typing import NamedTuple

_FALSE_ALARMS = 1e-3


class Finding(NamedTuple):
    code: str
    title: str
    evidence: str
    next_step: str


def beyond_chance(hits: int, count: int, usual_rate: float, looks: int = 1) -> bool:
    """Whether so many hits would turn up in fewer than 1 run in 1,000, over all the places that were looked at.

    By the Chernoff bound, which errs towards silence.
    """
    rate, usual = hits / count, min(max(usual_rate, 0.01), 0.99)
    surprise = sum(p * log(p / q) for p, q in ((rate, usual), (1 - rate, 1 - usual)) if p > 0)
    return rate > usual and count * surprise > log(looks / _FALSE_ALARMS)


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.0%})"
