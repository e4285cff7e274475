"""The limits that a `Recorder` puts on each of its rollouts."""

from dataclasses import dataclass

from pipeline.errors import Refused

_MUST_BE_POSITIVE = ("max_turns", "max_turn_tokens", "max_output_tokens", "max_seconds")
_MAY_BE_ZERO = ("max_transfers", "max_delegations", "max_hops", "max_cycles")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each limit stands alone, and None is no limit. `Recorder` describes them."""

    max_turns: int | None
    max_turn_tokens: int | None
    max_output_tokens: int | None
    max_seconds: float | None
    max_transfers: int | None
    max_delegations: int | None
    max_hops: int | None
    max_cycles: int | None
    require_submission: bool

    def __post_init__(self) -> None:
        for name in (*_MUST_BE_POSITIVE, *_MAY_BE_ZERO):
            _check_limit(name, getattr(self, name))
        if self.max_output_tokens and self.max_turn_tokens and self.max_output_tokens <= self.max_turn_tokens:
            raise Refused(
                f"max_output_tokens={self.max_output_tokens} leaves no room above max_turn_tokens="
                f"{self.max_turn_tokens}, so one long reply would end the rollout. Raise the first or lower the second."
            )


def _check_limit(name: str, limit: float | None) -> None:
    if limit is None:
        return
    if isinstance(limit, str):
        raise Refused(f"{name}={limit!r} is text. Give a number, or None for no limit.")
    if name in _MAY_BE_ZERO and not limit >= 0:
        raise Refused(f"{name}={limit} must be 0 or more. None is no limit.")
    if name in _MUST_BE_POSITIVE and not limit > 0:
        raise Refused(f"{name}={limit} must be above 0. None is no limit.")
