"""The sections of a policy. docs/settings.md explains each key."""

import pkgutil
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.config.functions import is_function
from pipeline.config.sections import (
    Count,
    FieldPath,
    NullIsUnset,
    Number,
    OneOrMany,
    Section,
    Size,
    Sql,
    Weight,
    section,
)
from pipeline.errors import did_you_mean
from pipeline.vocabulary import FIELDS, Ending, code_of, ending_of
from pipeline.wording import setting

# Each module in this folder is the estimator of that name.
_ESTIMATORS = Path(__file__).parent.parent / "stages" / "estimators"


class Reading(Section):
    """`input`: how records are understood, wherever they come from."""

    columns: Annotated[dict[str, FieldPath | Literal[False]], NullIsUnset] = Field(default_factory=dict)
    keep: Annotated[tuple[FieldPath, ...], OneOrMany] = ()
    endings: Annotated[dict[str, Ending], NullIsUnset] = Field(default_factory=dict)
    ending_when: Annotated[dict[Ending, Sql], NullIsUnset] = Field(default_factory=dict)
    default_reason: str | None = None
    order_by: FieldPath | None = None
    max_invalid_rate: Annotated[Weight, Field(le=1)] = 0.01
    on_conflict: Literal["refuse", "latest", "keep_all"] = "refuse"

    @field_validator("columns")
    @classmethod
    def _maps_known_fields(cls, columns: dict[str, str | Literal[False]]) -> dict[str, str | Literal[False]]:
        for field in columns:
            if field not in FIELDS:
                raise ValueError(f"{field} is not a field that Admit reads.{did_you_mean(field, FIELDS)}")
        return columns

    @field_validator("endings", mode="before")
    @classmethod
    def _normalise_reasons(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {code_of(str(reason)): ending for reason, ending in given.items()}

    @model_validator(mode="after")
    def _default_is_known(self) -> Self:
        reason = self.default_reason
        if reason is not None and code_of(reason) not in self.endings and not ending_of(reason):
            remedy = setting(f"+input.endings.{code_of(reason)}", "done")
            raise ValueError(
                f"input.default_reason={reason} is not a known reason. Use one such as ENV_DONE, or add {remedy}."
            )
        return self


class Reward(Section):
    """`reward`: what a grade is worth in training."""

    weights: Annotated[dict[str, Number], Field(min_length=1)] | None = None
    formula: Sql | None = None
    range: tuple[Number, Number] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"reward.range is [low,high] with low below high, not {list(self.range)}.")
        if self.weights and self.formula is not None:
            raise ValueError("reward.weights and reward.formula each replace the grade. Set only one of them.")
        return self


class Overlong(Section):
    """`penalty.overlong`: a cost that rises over the last `buffer` tokens before `max_tokens`."""

    max_tokens: Size | None = None
    buffer: Size | None = None
    weight: Weight = 1.0

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        is_wanted = self.max_tokens is not None or self.buffer is not None or self.weight != 1
        if is_wanted and (self.max_tokens is None or self.buffer is None):
            raise ValueError("set both penalty.overlong.max_tokens and penalty.overlong.buffer.")
        if self.max_tokens and self.buffer and self.buffer > self.max_tokens:
            raise ValueError(
                f"penalty.overlong.buffer ({self.buffer}) can't exceed penalty.overlong.max_tokens ({self.max_tokens})."
            )
        return self


class Length(Section):
    """`penalty.length`: a cost in proportion to length."""

    weight: Weight = 0.0


class Penalty(Section):
    """`penalty`: the costs that are subtracted from the training reward."""

    overlong: Overlong = section(Overlong)
    length: Length = section(Length)
    terms: Annotated[dict[str, Sql], NullIsUnset] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        lowered = [name.lower() for name in self.names]  # SQL doesn't tell columns apart by case.
        for name in self.terms:
            if lowered.count(name.lower()) > 1:
                raise ValueError(f"penalty.terms.{name} has the name of another penalty that is set. Rename it.")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The penalties that are set. Each is the column `penalty_<name>` of `decisions`."""
        built_in = {"overlong": self.overlong.max_tokens, "length": self.length.weight}
        return (*(name for name, value in built_in.items() if value), *self.terms)


class Staleness(Section):
    """`staleness`: how old the policy that sampled a record may be."""

    max_lag: Count | None = None
    current_step: Count | None = None


class FailureLimit(Section):
    """`failure_limit`: how many failures mean an outage, and what is withheld then."""

    max_failures: Count | None = None
    window: Size | None = 100
    max_rate: Annotated[Number, Field(gt=0, le=1)] = 0.5
    on_trip: Literal["stop", "drop_run"] = "stop"


class Groups(Section):
    """`groups`: which records are compared with one another."""

    by: Annotated[tuple[FieldPath, ...], Field(min_length=1), OneOrMany] | None = None
    size: Size | None = None
    min_size: Size | None = None
    max_wait_runs: Count = 1

    @model_validator(mode="after")
    def _min_size_is_reachable(self) -> Self:
        if self.size and self.min_size and self.min_size > self.size:
            raise ValueError(f"groups.min_size ({self.min_size}) can't exceed groups.size ({self.size}).")
        return self

    @property
    def smallest(self) -> int:
        """The fewest eligible records that an admitted group has."""
        return self.min_size or max((self.size or 0) // 2, 1)


class Advantage(Section):
    """`advantage`: how a reward is compared with the others in its group and batch."""

    estimator: str = "grpo"
    epsilon: Weight = 1e-6
    ddof: Annotated[Count, Field(le=1)] = 1
    keep_in_baseline: Annotated[tuple[Literal["truncation", "timeout"], ...], OneOrMany] = ()
    whiten: Literal["rollouts", "tokens"] | None = None

    @field_validator("estimator")
    @classmethod
    def _is_an_estimator(cls, name: str) -> str:
        built_in = [module.name for module in pkgutil.iter_modules([str(_ESTIMATORS)])]
        if name not in built_in and not is_function(name):
            raise ValueError(
                f"is not an estimator.{did_you_mean(name, built_in)} "
                f"Choose from {', '.join(built_in)}, or name your own as module:function."
            )
        return name

    @model_validator(mode="after")
    def _has_something_to_whiten(self) -> Self:
        if self.whiten and self.estimator == "none":
            raise ValueError("advantage.whiten needs advantages, and the estimator none gives none. Unset one of them.")
        return self


class Batching(Section):
    """`batch`: how admitted groups fill batches."""

    size: Size = 64
    drop_last: bool = False
    max_tokens: Size | None = None
    shuffle_seed: Count | None = None
