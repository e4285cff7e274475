"""The settings that decide what trains. They are the same for files, `admit()` and `Gate`."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Self, TypedDict, Unpack

from pydantic import BaseModel, Field, PrivateAttr, ValidationError, field_validator, model_validator

from pipeline import storage
from pipeline.config.expressions import COMPONENT_PREFIX, Expression
from pipeline.config.functions import function_name, is_function
from pipeline.config.policy_sections import (
    Advantage,
    Batching,
    FailureLimit,
    Groups,
    Penalty,
    Reading,
    Reward,
    Staleness,
)
from pipeline.config.sections import Location, NullIsUnset, OneOrMany, Section, Sql, first_problem, section
from pipeline.errors import Refused, did_you_mean
from pipeline.vocabulary import (
    BUILT_IN_MEASURES,
    COMPONENT_COLUMN,
    DECISION_COLUMNS,
    PENALTY_COLUMN,
    SCALAR_FIELDS,
    kept_name,
)


class PolicyArguments(TypedDict, total=False):
    """What `Policy(...)` takes, for type checkers: a section may be given as a dict."""

    train_on_truncation: bool
    train_on_timeout: bool
    train_on_error: bool
    density_aware_training: bool
    train_on_all_fail: bool
    train_on_all_pass: bool
    train_on_zero_advantage: bool
    where: str | None
    rules: Mapping[str, str | None]
    measures: Sequence[str]
    exclude_tasks: str | None
    input: Reading | Mapping[str, object]
    reward: Reward | Mapping[str, object]
    penalty: Penalty | Mapping[str, object]
    staleness: Staleness | Mapping[str, object]
    failure_limit: FailureLimit | Mapping[str, object]
    groups: Groups | Mapping[str, object]
    advantage: Advantage | Mapping[str, object]
    batch: Batching | Mapping[str, object]


class Policy(Section):
    """What trains, with which reward, in which batches. Sections are given as dicts: `Policy(groups={"size": 8})`.

    A misspelt, out-of-range or contradictory setting raises `Refused`. docs/settings.md explains every key.
    """

    train_on_truncation: bool = False
    train_on_timeout: bool = False
    train_on_error: bool = False
    density_aware_training: bool = False
    train_on_all_fail: bool = True
    train_on_all_pass: bool = True
    train_on_zero_advantage: bool = True
    where: Sql | None = None
    rules: Annotated[dict[str, Sql], NullIsUnset] = Field(default_factory=dict)
    measures: Annotated[tuple[str, ...], OneOrMany] = ()
    exclude_tasks: Location | None = None
    input: Reading = section(Reading)
    reward: Reward = section(Reward)
    penalty: Penalty = section(Penalty)
    staleness: Staleness = section(Staleness)
    failure_limit: FailureLimit = section(FailureLimit)
    groups: Groups = section(Groups)
    advantage: Advantage = section(Advantage)
    batch: Batching = section(Batching)

    # Functions that only a stored file names. They are never imported.
    _unnamed_code: frozenset[str] = PrivateAttr(frozenset())

    def __init__(self, /, **settings: Unpack[PolicyArguments]) -> None:
        try:
            BaseModel.__init__(self, **settings)
        except ValidationError as error:
            raise first_problem(error) from None

    @field_validator("measures")
    @classmethod
    def _are_measures(cls, measures: tuple[str, ...]) -> tuple[str, ...]:
        for name in measures:
            if name not in BUILT_IN_MEASURES and not is_function(name):
                raise ValueError(
                    f"{name} is not a measure.{did_you_mean(name, BUILT_IN_MEASURES)} "
                    f"Choose from {', '.join(BUILT_IN_MEASURES)}, or name your own as file.py:function."
                )
        return tuple(dict.fromkeys(measures))

    @field_validator("exclude_tasks")
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        """A harness may change its working folder long after the policy was made."""
        return None if path is None else storage.absolute(path)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.density_aware_training:
            object.__setattr__(self, "train_on_truncation", True)
        if self.advantage.estimator == "gdpo" and not self.reward.weights:
            raise ValueError("advantage.estimator=gdpo compares components. Name each one in reward.weights.")
        other_fields = (*self.kept_fields, *self.measure_names)
        for expression in self.expressions:
            expression.check(other_fields, keep=self.input.keep, measures=self.measures)
        self._refuse_clashing_columns()
        return self

    def _refuse_clashing_columns(self) -> None:
        """SQL doesn't tell columns apart by case, so neither does this."""
        taken = {name.lower() for name in ("run", *DECISION_COLUMNS, *map(kept_name, self.kept_fields))}
        added = {
            "measures": self.measure_names,
            "penalty": [PENALTY_COLUMN + name for name in self.penalty.names],
            "reward_components": [COMPONENT_COLUMN + name for name in self.component_names],
        }
        for key, names in added.items():
            for name in names:
                if name.lower() in taken:
                    raise ValueError(f"{key} would give decisions a second column named {name}. Rename one of them.")
                taken.add(name.lower())

    @classmethod
    def from_config(cls, config: Mapping[str, Any], *, code: Collection[str] = ()) -> "Policy":
        """The policy within stored settings, such as a manifest's `config`.

        A stored file may be somebody else's, so the functions that it names won't run unless `code` names them too.
        """
        stored_input = config.get("input", {})
        reading = {key: value for key, value in stored_input.items() if key in Reading.model_fields}
        values: Any = {key: value for key, value in config.items() if key in Policy.model_fields}
        # In memory there are no paths, so a field that came from one has to come from the record.
        from_path = re.compile(stored_input.get("path_fields") or "").groupindex
        reading["keep"] = [*reading.get("keep", ()), *(name for name in from_path if name not in SCALAR_FIELDS)]
        policy = Policy(**values | {"input": reading})
        policy._unnamed_code = frozenset(policy.functions) - set([code] if isinstance(code, str) else code)
        return policy

    def with_code(self, *names: str) -> Self:
        """This policy, allowed to run these functions. One that was read from a run names some, but runs none."""
        allowed = self.model_copy()
        allowed._unnamed_code = self._unnamed_code - set(names)
        return allowed

    def refuse_unnamed_code(self) -> None:
        """Raise `Refused` if applying this policy would run a function that only a stored file names."""
        if self._unnamed_code:
            names = ", ".join(map(repr, sorted(self._unnamed_code)))
            raise Refused(
                f"This policy was read from a file, and Admit runs no code that only a file names. If you trust {names}"
                f", name it again: policy.with_code({names}), or Gate.restore(path, code=[{names}])."
            )

    def including_flag(self, ending: str) -> str:
        """The flag by which a record with this ending, or a finished one with no grade, trains at 0."""
        if ending == "truncation" and self.density_aware_training:
            return "density_aware_training"
        return "train_on_error" if ending == "done" else f"train_on_{ending}"

    @property
    def functions(self) -> tuple[str, ...]:
        """The user's own measures and estimator, as they were named."""
        return tuple(filter(is_function, (*self.measures, self.advantage.estimator)))

    @property
    def expressions(self) -> list[Expression]:
        """Every SQL expression that is set."""
        predicates = {"where": self.where}
        predicates |= {f"rules.{name}": sql for name, sql in self.rules.items()}
        predicates |= {f"input.ending_when.{ending}": sql for ending, sql in self.input.ending_when.items()}
        numbers = {"reward.formula": self.reward.formula}
        numbers |= {f"penalty.terms.{name}": sql for name, sql in self.penalty.terms.items()}
        return [
            *(Expression(key, sql, "predicate") for key, sql in predicates.items() if sql is not None),
            *(Expression(key, sql, "number") for key, sql in numbers.items() if sql is not None),
        ]

    @property
    def measure_names(self) -> tuple[str, ...]:
        """The column of each measure, in the order of `measures`."""
        return tuple(map(function_name, self.measures))

    @property
    def component_names(self) -> tuple[str, ...]:
        """The reward components that a weight or an expression uses, sorted."""
        used = {name for expression in self.expressions for name in expression.fields} - set(self.kept_fields)
        names = {name.removeprefix(COMPONENT_PREFIX) for name in used if name.startswith(COMPONENT_PREFIX)}
        return tuple(sorted(names.union(self.reward.weights or ())))

    @property
    def kept_fields(self) -> tuple[str, ...]:
        """The input fields beyond the standard ones that `decisions` carries."""
        grouped = [name for name in self.groups.by or () if name != "source" and name not in self.measure_names]
        return tuple(name for name in dict.fromkeys((*self.input.keep, *grouped)) if name not in SCALAR_FIELDS)
