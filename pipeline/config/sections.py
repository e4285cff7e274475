"""What every section of the settings shares: its base class, its value types and its error messages."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pipeline.errors import Refused, did_you_mean


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _constant_as_sql(value: Any) -> Any:
    """YAML reads the expressions `true` and `0.5` as a boolean and a number."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _without_unset(given: Any) -> Any:
    if not isinstance(given, dict):
        return {} if given is None else given
    return {name: value for name, value in given.items() if value is not None}


# The bounds keep every sum and product of settings finite.
Number = Annotated[float, Field(ge=-1e100, le=1e100, allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
Weight = Annotated[Number, Field(ge=0)]
Count = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_refuse_boolean)]
Size = Annotated[Count, Field(ge=1)]
Location = Annotated[str, Field(min_length=1)]
# Admit's working columns start with @, and Polars takes ^ and * for patterns.
FieldPath = Annotated[str, Field(pattern=r"^[^@^*]")]
Sql = Annotated[str, BeforeValidator(_constant_as_sql)]
# For a list setting: one value stands for a list of one.
OneOrMany = BeforeValidator(_as_list)
# For a map setting: an entry set to null is switched off, which is how a sweep leaves one out.
NullIsUnset = BeforeValidator(_without_unset)


class UnknownSetting(ValueError):
    """A key that its section doesn't have."""

    def __init__(self, key: str, value: Any, known: list[str]) -> None:
        while isinstance(value, dict) and value:
            inner, value = next(iter(value.items()))
            key = f"{key}.{inner}"
        self.key = key
        self.known = known
        super().__init__(self.describe(prefix=""))

    def describe(self, prefix: str) -> str:
        """The message. `prefix` is the dotted path of the section, so that keys are written in full."""
        key = prefix + self.key
        known = [prefix + name for name in self.known]
        if key.partition(".")[0] == "recipe":
            return (
                "recipe is not a setting but a choice of file, as in recipe=dapo on the command line, or `- override "
                "recipe: dapo` in a config's defaults. A recipe file starts with the line `# @package _global_`."
            )
        if key in known:
            return f"{key} has to be nested here, one level for each dot."
        misplaced = [name for name in known if name.endswith(f".{self.key}")]
        hint = f" Did you mean {misplaced[0]}?" if misplaced else did_you_mean(key, [*known, "recipe"])
        return f"{key} is not a setting.{hint}"


class Section(BaseModel):
    """A group of settings. It can't be changed once made, and refuses keys that it doesn't know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key, value in given.items():
                if key not in cls.model_fields:
                    raise UnknownSetting(str(key), value, cls.dotted_keys())
        return given

    @classmethod
    def dotted_keys(cls) -> list[str]:
        """Every setting and section within this one, as a dotted key."""
        keys = []
        for name, field in cls.model_fields.items():
            keys.append(name)
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                keys += [f"{name}.{key}" for key in field.annotation.dotted_keys()]
        return keys


def section(model: type[Section]) -> Any:
    """The default of a nested section: all of its own defaults."""
    return Field(default_factory=model.model_construct)


def first_problem(error: ValidationError) -> Refused:
    """The first of pydantic's complaints as one sentence that names the key."""
    problem = error.errors()[0]
    # Pydantic adds the branch of a union to the location, with brackets in its name.
    key = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, UnknownSetting):
        prefix = f"{key}." if key else ""
        return Refused(f"{cause.describe(prefix)} `admit run --cfg job` lists them all.")
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if not isinstance(problem["input"], dict):
        return Refused(f"{key}={problem['input']}: {message}")
    return Refused(message if key in message else f"{key}: {message}")
