"""The grades in SWE-bench's reports: one `<task>/report.json` a task, or one summary of a whole evaluation."""

from typing import NamedTuple

from pipeline.vocabulary import Record

# A summary's lists of tasks, and their reward. A later list outranks an earlier one.
_SUMMARY_LISTS = {
    "empty_patch_ids": 0.0,
    "unresolved_ids": 0.0,
    "error_ids": None,
    "infra_failure_ids": None,
    "resolved_ids": 1.0,
}


class Grade(NamedTuple):
    """A task's reward. None where the evaluation itself failed, which says nothing about the patch."""

    task_id: str
    reward: float | None


def grades_in(document: Record, folder_name: str) -> list[Grade] | None:
    """The grades in a report or a summary; None if the document is neither.

    `folder_name` is the name of the folder that holds the file: a flat report names its task nowhere else.
    """
    if is_summary(document):
        rewards = {str(task): reward for name, reward in _SUMMARY_LISTS.items() for task in _listed(document, name)}
        return [Grade(task, reward) for task, reward in rewards.items()]
    if _is_verdict(document):
        return [Grade(str(document.get("instance_id") or folder_name), _reward(document))]
    if document and all(map(_is_verdict, document.values())):
        return [Grade(task, _reward(verdict)) for task, verdict in document.items()]
    return None


def is_summary(document: Record) -> bool:
    """Whether a document is the summary of a whole evaluation."""
    return isinstance(document.get("resolved_ids"), list)


def _listed(summary: Record, name: str) -> list[object]:
    tasks = summary.get(name)
    return tasks if isinstance(tasks, list) else []


def _is_verdict(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("resolved"), bool) and "reward" not in value


def _reward(verdict: Record) -> float | None:
    return None if verdict.get("infra_failure") else float(verdict["resolved"])
