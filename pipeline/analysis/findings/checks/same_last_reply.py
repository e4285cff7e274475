"""Many rollouts that end in the very same reply: a harness's error message, or a phrase that fools the grader."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import stands_out
from pipeline.analysis.findings.finding import Finding, Severity, share, show_conversation
from pipeline.analysis.findings.sample import Sampled, sample_of, selecting
from pipeline.wording import plural

_ERROR_WORDS = re.compile(
    r"error|exception|traceback|timed out|rate.limit|failed|unavailable|overloaded", re.IGNORECASE
)
_FEWEST_TASKS = 3
_FEWEST_ERRORS = 5
_FEWEST_OTHERS = 10
# Shorter replies coincide by nature, as answers do. So do polite closings, but in a smaller share of the rollouts.
_SHORTEST_SENTENCE = 20
_LARGE_SHARE = 0.15
_MOST_SHOWN = 3


def _count_tasks(rollouts: Sequence[Sampled]) -> int:
    return len({(each.environment, each.task_id or each.place) for each in rollouts})


def _is_graded_apart(alike: Sequence[Sampled], sample: Sequence[Sampled]) -> bool:
    """Whether these rollouts pass, or fail, far more often than the others."""
    passes = sum(each.passed for each in alike)
    all_passes = sum(each.passed for each in sample)
    pass_more = stands_out(passes, len(alike), all_passes, len(sample))
    return pass_more or stands_out(len(alike) - passes, len(alike), len(sample) - all_passes, len(sample))


def _is_suspect(reply: str, alike: Sequence[Sampled], sample: Sequence[Sampled]) -> bool:
    if len(alike) < _FEWEST_ERRORS or _count_tasks(alike) < _FEWEST_TASKS:
        return False
    if _ERROR_WORDS.search(reply):
        return True
    is_common_sentence = len(reply) >= _SHORTEST_SENTENCE and len(alike) >= _LARGE_SHARE * len(sample)
    return len(alike) >= _FEWEST_OTHERS and (is_common_sentence or _is_graded_apart(alike, sample))


def find(database: Database) -> Iterator[Finding]:
    """The few commonest such replies. One that the prompt asks for doesn't count."""
    sample = [each for each in sample_of(database) if each.tool_calls is not None]
    by_reply = defaultdict(list)
    for each in sample:
        if each.last_reply is not None:
            by_reply[each.last_reply].append(each)
    suspects = [alike for reply, alike in by_reply.items() if _is_suspect(reply, alike, sample)]
    for alike in sorted(suspects, key=len, reverse=True)[:_MOST_SHOWN]:
        passes = [each for each in alike if each.passed]
        yield Finding(
            code="same_last_reply",
            title="Many rollouts end with the same last reply",
            evidence=(
                f"{share(len(alike), len(sample))} graded rollouts that were read, on "
                f"{plural(_count_tasks(alike), 'task')}, end in one and the same reply. {len(passes):,} of them passed."
            ),
            next_step=(
                "If it is a harness's error message, have the harness record an error, as these now train as the "
                "model's own work. If it earns the reward, mend the grader. Read one."
            ),
            severity=Severity.BROKEN,
            where=selecting(alike),
            command=show_conversation(database.run, (passes or alike)[0].place),
        )
