"""A batch job's settings: a policy, plus where to read, where to write and what runs it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.config.policy import Policy
from pipeline.config.policy_sections import Reading
from pipeline.config.sections import FieldPath, Location, OneOrMany, Section, Size, section
from pipeline.vocabulary import SCALAR_FIELDS

Locations = Annotated[tuple[Location, ...], Field(min_length=1), OneOrMany]


class Input(Reading):
    """`input`, with the settings that only files need."""

    path: Locations | None = None
    format: str = "auto"
    path_fields: str | None = None
    scorer: str | None = None
    encoding: str = "utf-8"
    grades: Locations | None = None
    grades_key: Annotated[tuple[FieldPath, ...], Field(min_length=1), OneOrMany] | None = None

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("is not a text encoding. Use one such as utf-8, cp1252 or utf-16.") from None
        return encoding

    @field_validator("path_fields")
    @classmethod
    def _names_fields(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groupindex:
                raise ValueError(r"needs a named group, as in step_(?P<step>\d+)")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from error
        return pattern

    @model_validator(mode="after")
    def _key_has_grades(self) -> Self:
        if self.grades_key and not self.grades:
            raise ValueError("input.grades_key says how to join grades. Name their files in input.grades.")
        return self


class Output(Section):
    """`output`: the run folder."""

    dir: Location | None = None
    format: Literal["auto", "jsonl", "parquet"] = "auto"
    payload: bool = True
    overwrite: bool = False
    incremental: bool = False


class Ray(Section):
    """`ray`: the cluster that `engine=ray` joins."""

    address: str | None = None


class Settings(Policy):
    """Everything that `admit run` can be told."""

    input: Input = section(Input)
    output: Output = section(Output)
    engine: Literal["local", "ray"] = "local"
    workers: Size | None = None
    ray: Ray = section(Ray)

    @property
    def kept_fields(self) -> tuple[str, ...]:
        """A policy's kept fields, and those that come from paths or that grades are joined by."""
        from_path = re.compile(self.input.path_fields or "").groupindex
        names = dict.fromkeys((*super().kept_fields, *from_path, *(self.input.grades_key or ())))
        return tuple(name for name in names if name not in SCALAR_FIELDS)

    def result_settings(self) -> Mapping[str, object]:
        """The settings that shape a run's content, as opposed to where and how it is made."""
        values = self.model_dump(
            mode="json",
            exclude_defaults=True,
            exclude={"input": {"path"}, "output": {"dir", "overwrite"}, "engine": True, "workers": True, "ray": True},
        )
        if self.rules:  # The first rule that fails is the one named, so their order counts.
            values["rules"] = list(self.rules.items())
        return values


def validate_settings(config: Mapping[Any, Any]) -> Settings:
    """Composed or stored values as `Settings`. Raises `Refused`, naming the first key that is wrong."""
    return Settings(**{str(key): value for key, value in config.items()})
