"""A batch job's settings: a policy, plus where to read, where to write and what runs it."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator

from pipeline.config.policy import OneOrMany, Policy, Reading, Section, Size, UnknownSetting, section
from pipeline.errors import Refused
from pipeline.vocabulary import SCALAR_FIELDS

Location = Annotated[str, Field(min_length=1)]


class Input(Reading):
    path: Annotated[tuple[Location, ...], Field(min_length=1), OneOrMany] | None = None
    format: str = "auto"
    path_fields: str | None = None
    scorer: str | None = None
    encoding: str = "utf-8"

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


class Output(Section):
    dir: Location | None = None
    format: Literal["auto", "jsonl", "parquet"] = "auto"
    payload: bool = True
    overwrite: bool = False


class Ray(Section):
    address: str | None = None


class Settings(Policy):
    input: Input = section(Input)
    output: Output = section(Output)
    engine: Literal["local", "ray"] = "local"
    workers: Size | None = None
    ray: Ray = section(Ray)

    @property
    def kept_fields(self) -> tuple[str, ...]:
        from_path = re.compile(self.input.path_fields or "").groupindex
        return tuple(dict.fromkeys((*super().kept_fields, *(name for name in from_path if name not in SCALAR_FIELDS))))

    def result_settings(self) -> dict[str, Any]:
        """The settings that shape a run's content, as opposed to where and how it is made."""
        return self.model_dump(
            mode="json",
            exclude_defaults=True,
            exclude={"input": {"path"}, "output": {"dir", "overwrite"}, "engine": True, "workers": True, "ray": True},
        )


def validate_settings(config: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
        if isinstance(cause := problem.get("ctx", {}).get("error"), UnknownSetting):
            raise Refused(f"{cause.below(key and key + '.')} `admit run --cfg job` lists them all.") from None
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        given = "" if isinstance(problem["input"], dict) else f"={problem['input']}"
        raise Refused(f"{key}{given}: {message}" if given or key not in message else message) from None
