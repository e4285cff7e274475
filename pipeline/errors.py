"""The errors that Admit raises. Each message names a cause and a remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class AdmitError(Exception):
    """Something outside the input and settings went wrong, such as a lost worker."""

    exit_code = 1


class Refused(AdmitError, ValueError):
    """The settings or the input can't be used as they are."""

    exit_code = 2


class FailureLimitExceeded(AdmitError):
    """Too many rollouts failed for their batches to be trusted."""

    exit_code = 3


class Starved(AdmitError):
    """A gate has rejected so many groups in a row that its trainer is getting nothing. It can go on."""

    exit_code = 4


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing if none is near."""
    spellings = {each.lower(): each for each in known}
    nearest = get_close_matches(word.lower(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""
