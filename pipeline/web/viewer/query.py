"""The filters, order and page in the address of a list of records, and the SQL that they stand for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.analysis.predicates import IS_BROKEN, IS_COUNTED, IS_STALE
from pipeline.analysis.sql_text import literal
from pipeline.errors import Refused, did_you_mean
from pipeline.web.viewer.tables import POSITION

# Filters that give a column's value.
_EXACT = {
    "decision": "decision",
    "rule": "detail",
    "ending": "ending",
    "task": "task_id",
    "environment": "environment",
    "run": "run_id",
    "model": "model",
}
# Filters that give a number, or a range `low..high` that includes both ends and may leave one out.
_RANGES = {
    "step": "step",
    "reward": "reward",
    "training_reward": "training_reward",
    "advantage": "advantage",
    "output_tokens": "output_tokens",
    "group": "group_key",
    "batch": "batch_id",
    "position": POSITION,
}


@dataclass(frozen=True)
class Subset:
    """Records that the overview counts together, and that the filter `only` names."""

    label: str
    # A predicate, in which `{group_size}` stands for the run's `groups.size`.
    where: str


SUBSETS = {
    "counted": Subset("counted", IS_COUNTED),
    "excluded": Subset("counted, but not admitted", f"{IS_COUNTED} and batch_id is null"),
    "failures": Subset("failures", "counts_as_failure"),
    "broken": Subset("crashed or ungraded", IS_BROKEN),
    "graded": Subset("done and graded", "eval_outcome = 'scored' and ending = 'done'"),
    "no_grade": Subset("done with no grade", "eval_outcome = 'failed' and ending = 'done'"),
    "no_reward": Subset("counted, with no recorded reward", f"{IS_COUNTED} and reward is null"),
    "contrast": Subset("with an advantage other than 0", "advantage != 0"),
    "no_contrast": Subset("with an advantage of 0", "advantage = 0"),
    "no_advantage": Subset("admitted with no advantage", "batch_id is not null and advantage is null"),
    "unusable": Subset("invalid, or with an unknown reason", "decision in ('invalid', 'unknown_reason')"),
    "stale": Subset("stale, cancelled or off policy", IS_STALE),
    "penalised": Subset("admitted with a penalty", "batch_id is not null and shaped_reward != training_reward"),
    "included": Subset("included, and training at 0", "batch_id is not null and included"),
    "outranking": Subset(
        "included, in a group with a negative reward",
        "batch_id is not null and included "
        "and group_key in (select group_key from decisions where training_reward < 0)",
    ),
    "oversized": Subset(
        "in a group larger than groups.size",
        "group_key in (select group_key from decisions group by 1 having count(*) > {group_size})",
    ),
}


@dataclass(frozen=True)
class Order:
    """A way to sort records. Those with no value come last, and ties are in arrival order."""

    label: str
    sql: str


ORDERS = {
    "-reward": Order("highest reward", "reward desc"),
    "reward": Order("lowest reward", "reward"),
    "-advantage": Order("highest advantage", "advantage desc"),
    "advantage": Order("lowest advantage", "advantage"),
    "-length": Order("longest", "output_tokens desc"),
    "length": Order("shortest", "output_tokens"),
    "batch": Order("batch order", "group_index"),
    "newest": Order("newest", f"{POSITION} desc"),
}
_NAMES = (*_EXACT, *_RANGES, "only", "selection", "text", "sort")


@dataclass(frozen=True)
class RecordQuery:
    """What an address asks for. `given` has each filter, and `sort`, as it was typed."""

    given: Mapping[str, str]
    page: int = 1

    @classmethod
    def parse(cls, arguments: Mapping[str, str]) -> "RecordQuery":
        """Read an address's arguments. An empty one is left out, and an unknown one is refused."""
        given = {name: value for name, value in arguments.items() if value}
        page = whole_number("page", given.pop("page", "1"))
        for name in given:
            if name not in _NAMES:
                raise Refused(f"{name} is not a filter.{did_you_mean(name, _NAMES)}")
        for name, choices in (("only", SUBSETS), ("sort", ORDERS)):
            if name in given and given[name] not in choices:
                raise Refused(f"{name}={given[name]} is not known. Give one of {', '.join(choices)}.")
        return cls(given, page)

    def changed(self, **changes: object) -> dict[str, object]:
        """The arguments of this address, with these changes. A change to None removes a filter."""
        return {**self.given, **changes}

    def conditions(self, group_size: int | None) -> list[str]:
        """SQL predicates for all the filters but `selection` and `text`, which take the open run."""
        conditions = []
        for name, value in self.given.items():
            if name in _EXACT:
                conditions.append(f"{_EXACT[name]} = {literal(value)}")
            elif name in _RANGES:
                conditions += _range(name, value)
            elif name == "only":
                conditions.append(SUBSETS[value].where.format(group_size=literal(group_size)))
        return conditions

    def order(self) -> str:
        """The SQL after `order by`."""
        if "sort" not in self.given:
            return POSITION
        return f"{ORDERS[self.given['sort']].sql} nulls last, {POSITION}"


def whole_number(name: str, text: str) -> int:
    """An argument that counts from 1, such as a page or a row."""
    if not (text.isascii() and text.isdecimal() and len(text) < 16 and int(text) > 0):
        raise Refused(f"{name}={text} is not a whole number from 1 up.")
    return int(text)


def _range(name: str, text: str) -> list[str]:
    low, dots, high = text.partition("..")
    ends = {">=": low, "<=": high} if dots else {"=": low}
    return [f"{_RANGES[name]} {sign} {_number(name, end)}" for sign, end in ends.items() if end.strip()]


def _number(name: str, text: str) -> str:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise Refused(f"{text} is not a number. Filter by {name} with one, or with a range such as 3..7.")
    # A step can be too large for a float to hold exactly.
    return literal(int(text) if text.strip().isdecimal() else value)
