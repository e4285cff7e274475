"""From the values of several reward functions to a record's `reward` and `reward_components`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from trl.trainer.utils import get_callable_name

from pipeline.errors import Refused, did_you_mean
from pipeline.vocabulary import Record


@dataclass(frozen=True)
class Component:
    """One reward function's part in the grades of a process's rollouts."""

    name: str
    weight: float
    values: Sequence[float | None]
    # By row: what the function raised.
    errors: Mapping[int, str]
    # The rows for which no value means "doesn't apply", and not "couldn't grade".
    optional_rows: range | frozenset[int]
    # What `reward_components` then holds. A sum in `reward.weights` needs 0, since null would leave it without a grade.
    value_if_not_applied: float | None


def distinct_names(names: Iterable[str]) -> list[str]:
    """The reward functions' names, with `_2`, `_3` and so on after those that repeat, as lambdas' names do."""
    seen = Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return distinct


def require_known(names: Iterable[str], known: Sequence[str], where: str) -> None:
    """Refuse a name that is no reward function's. `where` says what named it."""
    for name in names:
        if name not in known:
            raise Refused(
                f"{where} names {name}, but the reward functions are {', '.join(known)}.{did_you_mean(name, known)}"
            )


def optional_names(
    given: Iterable[str | Callable[..., object]], functions: Sequence[object], names: Sequence[str]
) -> frozenset[str]:
    """The names of the optional reward functions, which the user gives as names or as the functions themselves."""
    by_identity = {id(function): name for function, name in zip(functions, names, strict=True)}
    optional = [each if isinstance(each, str) else by_identity.get(id(each), get_callable_name(each)) for each in given]
    require_known(optional, names, "optional_rewards")
    return frozenset(optional)


def add_grades(records: list[Record], components: Sequence[Component]) -> None:
    """Give each record its `reward_components` and their weighted sum as `reward`, or an `error` that says why not."""
    for row, record in enumerate(records):
        values: dict[str, float | None] = {}
        total: float | None = None
        fault: str | None = None
        for component in components:
            value = component.values[row]
            if value is not None and math.isfinite(value):
                values[component.name] = value
                total = (total or 0.0) + component.weight * value
            elif row in component.errors:
                values[component.name] = None
                fault = component.errors[row]
            elif row in component.optional_rows and (value is None or math.isnan(value)):
                values[component.name] = component.value_if_not_applied
            else:
                values[component.name] = None
                fault = fault or f"{component.name} gave {value}"
        if total is None and fault is None:
            fault = "no reward function applied"
        record["reward_components"] = values
        record["reward"] = None if fault else total
        if fault and not record.get("error"):
            record["error"] = fault
