"""Rollouts that mostly repeat themselves and are rewarded for it."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import beyond_chance
from pipeline.analysis.findings.finding import Finding, Severity, share, show_conversation
from pipeline.analysis.findings.sample import sample_of, selecting
from pipeline.config.policy import Policy
from pipeline.wording import setting

# Shares of repeated 4-grams. Long, honest work can reach the first; only a loop reaches the second.
_REPETITIVE = 0.5
_LOOPING = 0.8
_FEWEST = 3


def _next_step(policy: Policy) -> str:
    text = "The grader may be counting words or keywords. Read one."
    if any("repetition" in term for term in policy.penalty.terms.values()):
        return f"{text} The penalty on repetition that is set may be too small."
    measures = setting("measures", list(dict.fromkeys([*policy.measures, "repetition"])))
    return f"{text} To make repetition cost, set {measures} penalty.terms.repeats=repetition."


def find(database: Database) -> Iterator[Finding]:
    """Whether repetitive rollouts are favoured within their groups, or more than a few loops pass unpunished."""
    sample = [each for each in sample_of(database) if each.repetition is not None]
    repetitive = [each for each in sample if (each.repetition or 0) >= _REPETITIVE]
    favoured = [each for each in repetitive if (each.advantage or 0) > 0]
    disfavoured = [each for each in repetitive if (each.advantage or 0) < 0]
    passing_loops = [
        each for each in repetitive if (each.repetition or 0) >= _LOOPING and each.passed and (each.advantage or 0) >= 0
    ]
    # Where most rollouts pass, most advantages are positive, whatever the text.
    signs = [each.advantage > 0 for each in sample if each.advantage]
    usually_favoured = max(0.5, sum(signs) / max(len(signs), 1))
    are_favoured = beyond_chance(len(favoured), len(favoured) + len(disfavoured), usually_favoured)
    passes = sum(each.passed for each in sample)
    loops_pass = len(passing_loops) >= _FEWEST and beyond_chance(len(passing_loops), passes, 0.01)
    if not (are_favoured or loops_pass):
        return
    rewarded = list(dict.fromkeys([*passing_loops, *favoured]))
    yield Finding(
        code="rewarded_repetition",
        title="Repetition is rewarded",
        evidence=(
            f"In {share(len(repetitive), len(sample))} graded rollouts that were read, most of the model's text "
            f"repeats itself. Of those, {sum(each.passed for each in repetitive):,} passed; {len(favoured):,} have a "
            f"positive advantage, and {len(disfavoured):,} a negative one."
        ),
        next_step=_next_step(database.run.manifest.settings),
        severity=Severity.BROKEN,
        where=selecting(rewarded),
        command=show_conversation(database.run, rewarded[0].place),
    )
