"""A gate's options, apart from its policy."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from pipeline.config.policy import Policy
from pipeline.errors import Refused

MaxRejected = float | Literal["auto"] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The bounds on waiting, remembering, retrying and rejecting. `math.inf` is no bound. `Gate` explains each."""

    max_wait_seconds: float
    max_wait_records: float
    remembered_groups: float
    retries: float
    max_rejected_groups: float

    def __post_init__(self) -> None:
        for name, bound in vars(self).items():
            least = 1 if name == "max_rejected_groups" else 0
            if isinstance(bound, bool) or not isinstance(bound, int | float) or not bound >= least:
                raise Refused(f"{name}={bound!r} must be a number, {least} or more. math.inf is no bound.")


def rejection_bound(given: MaxRejected, policy: Policy) -> float:
    """`max_rejected_groups` as a number. `auto` is so many that chance alone won't reject them in a row."""
    if given == "auto":
        return max(1000, 10 * policy.batch.size)
    return inf if given is None else given
