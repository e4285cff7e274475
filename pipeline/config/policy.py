"""The settings that decide what trains. They are the same for files, `admit()` and `Gate`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from pipeline.errors import did_you_mean
from pipeline.vocabulary import FIELDS, SCALAR_FIELDS, Ending, code_of, ending_of


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# The bounds keep every sum and product of settings finite.
Number = Annotated[float, Field(ge=-1e100, le=1e100, allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Weight = Annotated[Number, Field(ge=0)]
Count = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_not_a_flag)]
Size = Annotated[Count, Field(ge=1)]
FieldPath = Annotated[str, Field(pattern=r"^[^@^*]")]
OneOrMany = BeforeValidator(_as_list)


class UnknownSetting(ValueError):
    def __init__(self, key: str, value: Any, known: list[str]) -> None:
        while isinstance(value, dict) and value:
            inner, value = next(iter(value.items()))
            key = f"{key}.{inner}"
        self.key, self.known = key, known
        super().__init__(self.below(""))

    def below(self, section: str) -> str:
        """The message, with keys spelt from the top."""
        key, known = section + self.key, [section + name for name in self.known]
        if key.partition(".")[0] == "recipe":
            return (
                "recipe is not a setting but a choice of file: recipe=<name> on the command line, or `- override "
                "recipe: <name>` in a config's defaults. A recipe file starts with the line `# @package _global_`."
            )
        if key in known:
            return f"{key} has to be nested here, one level for each dot."
        misplaced = [name for name in known if name.endswith(f".{self.key}")]
        hint = f" Did you mean {misplaced[0]}?" if misplaced else did_you_mean(key, [*known, "recipe"])
        return f"{key} is not a setting.{hint}"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise UnknownSetting(str(key), given[key], cls.dotted_keys())
        return given

    @classmethod
    def dotted_keys(cls) -> list[str]:
        """Every setting in this section, as a dotted key."""
        keys = []
        for name, field in cls.model_fields.items():
            inner = field.annotation
            nested = inner.dotted_keys() if isinstance(inner, type) and issubclass(inner, Section) else []
            keys += [name, *(f"{name}.{key}" for key in nested)]
        return keys


def section(model: type[Section]) -> Any:
    return Field(default_factory=model.model_construct)


class Reading(Section):
    """How records are understood, wherever they come from."""

    columns: dict[str, FieldPath | Literal[False]] = {}
    keep: Annotated[tuple[FieldPath, ...], OneOrMany] = ()
    endings: dict[str, Ending] = {}
    default_reason: str | None = None
    order_by: FieldPath | None = None
    max_invalid_rate: Annotated[Weight, Field(le=1)] = 0.01
    on_conflict: Literal["refuse", "latest", "keep_all"] = "refuse"

    @field_validator("columns", mode="before")
    @classmethod
    def _mapped_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given or {}
        for field in given.keys() - FIELDS:
            raise ValueError(f"{field} is not a field that Admit reads.{did_you_mean(str(field), FIELDS)}")
        return {field: path for field, path in given.items() if path is not None}

    @field_validator("endings", mode="before")
    @classmethod
    def _codes(cls, given: Any) -> Any:
        return {code_of(str(code)): end for code, end in given.items()} if isinstance(given, dict) else given or {}

    @model_validator(mode="after")
    def _default_is_known(self) -> Self:
        reason = self.default_reason
        if reason is not None and code_of(reason) not in self.endings and not ending_of(reason):
            raise ValueError(
                f"input.default_reason={reason} is not a known reason. "
                f"Use one such as ENV_DONE, or add it with +input.endings.{code_of(reason)}=done."
            )
        return self


class Reward(Section):
    weights: Annotated[dict[str, Number], Field(min_length=1)] | None = None
    range: tuple[Number, Number] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"reward.range is [low,high] with low below high, not {list(self.range)}.")
        return self


class Overlong(Section):
    max_tokens: Size | None = None
    buffer: Size | None = None
    weight: Weight = 1.0

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.max_tokens is None) != (self.buffer is None) or (self.weight != 1 and self.buffer is None):
            raise ValueError("set both penalty.overlong.max_tokens and penalty.overlong.buffer.")
        if self.max_tokens and self.buffer and self.buffer > self.max_tokens:
            raise ValueError(
                f"penalty.overlong.buffer ({self.buffer}) can't exceed penalty.overlong.max_tokens ({self.max_tokens})."
            )
        return self


class Length(Section):
    weight: Weight = 0.0


class Penalty(Section):
    overlong: Overlong = section(Overlong)
    length: Length = section(Length)


class Staleness(Section):
    max_lag: Count | None = None
    current_step: Count | None = None


class FailureLimit(Section):
    max_failures: Count | None = None
    window: Size | None = 100
    max_rate: Annotated[Number, Field(gt=0, le=1)] = 0.5
    on_trip: Literal["stop", "drop_run"] = "stop"


class Groups(Section):
    by: Annotated[tuple[FieldPath, ...], Field(min_length=1), OneOrMany] | None = None
    size: Size | None = None
    min_size: Size | None = None

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.size and self.min_size and self.min_size > self.size:
            raise ValueError(f"groups.min_size ({self.min_size}) can't exceed groups.size ({self.size}).")
        return self

    @property
    def smallest(self) -> int:
        return self.min_size or max((self.size or 0) // 2, 1)


class Advantage(Section):
    estimator: Literal["grpo", "dr_grpo", "rloo", "none"] = "grpo"
    epsilon: Weight = 1e-6
    ddof: Annotated[Count, Field(le=1)] = 1
    keep_in_baseline: Annotated[tuple[Literal["truncation", "timeout"], ...], OneOrMany] = ()


class Batching(Section):
    size: Size = 64
    drop_last: bool = False
    max_tokens: Size | None = None
    shuffle_seed: Count | None = None


class Policy(Section):
    """What trains, with which reward, in which batches. Sections are given as dicts: `Policy(groups={"size": 8})`."""

    train_on_truncation: bool = False
    train_on_timeout: bool = False
    train_on_error: bool = False
    density_aware_training: bool = False
    train_on_all_fail: bool = True
    train_on_all_pass: bool = True
    train_on_zero_advantage: bool = True
    where: str | None = None
    input: Reading = section(Reading)
    reward: Reward = section(Reward)
    penalty: Penalty = section(Penalty)
    staleness: Staleness = section(Staleness)
    failure_limit: FailureLimit = section(FailureLimit)
    groups: Groups = section(Groups)
    advantage: Advantage = section(Advantage)
    batch: Batching = section(Batching)

    @model_validator(mode="after")
    def _effective(self) -> Self:
        if self.density_aware_training:
            object.__setattr__(self, "train_on_truncation", True)
        return self

    @field_validator("where")
    @classmethod
    def _is_a_predicate(cls, where: str | None) -> str | None:
        if where is not None:
            from pipeline.config.expressions import parse  # Only a policy with `where` needs Polars this early.

            parse(where)
        return where

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Policy":
        """The policy within a job's settings, such as a manifest's `config`."""
        reading = {key: value for key, value in config.get("input", {}).items() if key in Reading.model_fields}
        values = {key: value for key, value in config.items() if key in Policy.model_fields}
        return Policy.model_validate(values | {"input": reading})

    @property
    def kept_fields(self) -> tuple[str, ...]:
        """The fields beyond the standard ones that `decisions` carries."""
        grouped = (field for field in self.groups.by or () if field != "source")
        return tuple(field for field in dict.fromkeys((*self.input.keep, *grouped)) if field not in SCALAR_FIELDS)
