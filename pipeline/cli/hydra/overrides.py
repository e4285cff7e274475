"""Settings as people type them.

Numbers, flags and whole maps are in Hydra's override grammar. Paths, names and expressions are taken as they stand, so
they need only the shell's quotes, and `${...}` in them stays text.
"""

import os
import re
from dataclasses import dataclass

from omegaconf import DictConfig, OmegaConf

from pipeline.cli.hydra.internals import parse_values
from pipeline.errors import Refused
from pipeline.wording import setting

_PATHS = {"input.path", "input.grades", "output.dir", "exclude_tasks"}
# Text that may hold a comma of its own, which separates values only in a sweep.
_FREE_TEXT = {*_PATHS, "input.path_fields", "input.default_reason", "input.order_by", "input.scorer", "ray.address"}
# One text, or several in brackets.
_LISTS = {"input.path", "input.grades", "input.grades_key", "input.keep", "groups.by", "measures"}
_TEXT = {*_FREE_TEXT, *_LISTS, "where", "reward.formula", "advantage.estimator"}
# Settings whose entries the user names, as in rules.short. A name can be any text.
_MAPS_OF_TEXT = {"rules", "penalty.terms", "input.columns", "input.endings", "input.ending_when"}
_MAPS = {*_MAPS_OF_TEXT, "reward.weights"}

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_QUOTE_ESCAPE_BRACKET_OR_COMMA = re.compile(_QUOTED + r"|\\.|[()\[\]{},]", re.DOTALL)


@dataclass(frozen=True)
class Override:
    """One value for one setting."""

    key: str
    # The value as it was typed, for a sweep's table.
    typed: str
    value: object

    def apply_to(self, config: DictConfig) -> None:
        """Set the key, whether or not a config file lists it. Validation says which keys exist."""
        parent = _map_of(self.key)
        if parent is None:
            OmegaConf.update(config, self.key, self.value, force_add=True)
        else:
            entry = self.key.removeprefix(f"{parent}.")
            OmegaConf.update(config, parent, {entry: self.value}, force_add=True)


def _map_of(key: str) -> str | None:
    """The map of which this key is an entry, if any."""
    return next((name for name in _MAPS if key.startswith(f"{name}.")), None)


def _split_at_commas(text: str) -> list[str]:
    """The parts between the commas that are outside all quotes and brackets."""
    parts = []
    start = 0
    depth = 0
    for token in _QUOTE_ESCAPE_BRACKET_OR_COMMA.finditer(text):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == "," and depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


def _without_interpolation(value: object) -> object:
    """The value with each `${` escaped, so that OmegaConf gives it back as it is."""
    if isinstance(value, dict):
        return {key: _without_interpolation(entry) for key, entry in value.items()}
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value


def _text(typed: str) -> object:
    """Text as it stands, less a pair of quotes around the whole of it."""
    if re.fullmatch(_QUOTED, typed, re.DOTALL):
        return _without_interpolation(parse_values(typed)[0])
    return _without_interpolation(typed)


def _is_existing_path(key: str, typed: str) -> bool:
    return key in _PATHS and os.path.exists(typed)


def _text_value(key: str, typed: str) -> object:
    if typed == "null":
        return None
    if typed == "false" and _map_of(key) == "input.columns":
        return False
    if key in _LISTS and typed.startswith("[") and typed.endswith("]") and not _is_existing_path(key, typed):
        return [_text(item) for item in _split_at_commas(typed[1:-1]) if item]
    return _text(typed)


def _overrides_for(key: str, typed: str) -> list[Override]:
    """The override that one of a setting's comma-separated values gives, or the several that a range gives."""
    is_text = key in _TEXT or _map_of(key) in _MAPS_OF_TEXT
    is_range = re.fullmatch(r"range\([-\d., ]+\)", typed) is not None
    if is_text and not is_range:
        return [Override(key, typed, _text_value(key, typed))]
    values = parse_values(typed)
    if is_text:
        values = [str(value) for value in values]
    if key in _MAPS_OF_TEXT:
        values = [_without_interpolation(value) for value in values]
    if len(values) == 1:
        return [Override(key, typed, values[0])]
    return [Override(key, str(value), value) for value in values]


def parse_setting(argument: str, *, sweeping: bool) -> list[Override]:
    """One override for each value that `key=value` gives. A `+` before the key is allowed, and never needed."""
    if "=" not in argument:
        raise Refused(f"{argument} is not a setting. Settings are key=value, as in {setting('input.path', argument)}")
    argument = argument.lstrip("+")
    if argument.startswith("input.endings."):
        key, typed = argument.rsplit("=", 1)  # A termination reason may hold "=", and an ending can't.
    else:
        key, typed = argument.split("=", 1)
    if _is_existing_path(key, typed) or (key in _FREE_TEXT and not sweeping):
        return _overrides_for(key, typed)
    if typed.startswith("choice(") and typed.endswith(")"):
        typed = typed.removeprefix("choice(").removesuffix(")")
    return [override for part in _split_at_commas(typed) for override in _overrides_for(key, part)]
