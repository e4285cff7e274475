"""Passes with no tool call, or hardly any output, where other rollouts need plenty: the grader may pass anything."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import beyond_chance
from pipeline.analysis.findings.finding import Finding, Severity, share, show_conversation
from pipeline.analysis.findings.sample import Sampled, sample_of, selecting

_FEWEST = 3
_FEWEST_PEERS = 5
# Tools are needed where this share of the other rollouts call one.
_MOSTLY = 0.8
# Hardly any output is at most so many tokens, and at most this share of the upper quartile's length.
_FEW_TOKENS = 32
_SMALL_SHARE = 0.1


def _without_tool_calls(peers: Sequence[Sampled]) -> list[Sampled]:
    read = [each for each in peers if each.tool_calls is not None]
    idle = [each for each in read if each.passed and each.tool_calls == 0]
    with_calls = sum(each.tool_calls != 0 for each in read)
    return idle if with_calls >= max(_FEWEST_PEERS, _MOSTLY * (len(read) - len(idle))) else []


def _with_hardly_any_output(peers: Sequence[Sampled]) -> list[Sampled]:
    lengths = sorted(each.output_tokens for each in peers if each.output_tokens is not None)
    if len(lengths) < _FEWEST_PEERS:
        return []
    upper_quartile = lengths[len(lengths) * 3 // 4]
    limit = min(_FEW_TOKENS, _SMALL_SHARE * upper_quartile)
    if limit < 1:
        return []
    return [each for each in peers if each.passed and each.output_tokens is not None and each.output_tokens <= limit]


@dataclass(frozen=True)
class _Sign:
    """One sign that a pass took no work."""

    code: str
    words: str
    # Picks the passes that show it, from one model's rollouts in one environment.
    pick: Callable[[Sequence[Sampled]], list[Sampled]]


_SIGNS = (
    _Sign("passes_without_tool_calls", "no tool call", _without_tool_calls),
    _Sign("passes_without_output", "hardly any output", _with_hardly_any_output),
)


def find(database: Database) -> Iterator[Finding]:
    """Each sign that more than a few passes show. A rollout is compared with those of its environment and model."""
    by_setup = defaultdict(list)
    for each in sample_of(database):
        by_setup[each.environment, each.model].append(each)
    for sign in _SIGNS:
        suspects: list[Sampled] = []
        passes = 0
        for peers in by_setup.values():
            picked = sign.pick(peers)
            passed = sum(each.passed for each in peers)
            if len(picked) >= _FEWEST and beyond_chance(len(picked), passed, 0.01):
                suspects += picked
                passes += passed
        if suspects:
            yield Finding(
                code=sign.code,
                title=f"Passes with {sign.words}",
                evidence=(
                    f"{share(len(suspects), passes)} passes that were read have {sign.words}, "
                    "unlike most other rollouts of their environment and model."
                ),
                next_step="The grader may pass an untouched task, or the answer may be in sight. Read one.",
                severity=Severity.BROKEN,
                where=selecting(suspects),
                command=show_conversation(database.run, suspects[0].place),
            )
