"""The parts of messages: counted nouns, and settings and commands that can be pasted into a shell."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

# What Hydra takes for text, in a list or map, without quotes.
_PLAIN_WORD = re.compile(r"[A-Za-z_/][\w./-]*", re.ASCII)


def plural(number: int, noun: str) -> str:
    """A number with its noun: `1 batch`, `1,200 batches`."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{ending}"


def _hydra_value(value: object, *, nested: bool) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_hydra_value(item, nested=True) for item in value) + "]"
    if isinstance(value, str) and nested and not _PLAIN_WORD.fullmatch(value):
        return "'" + value.replace("'", "\\'") + "'"
    return str(value)


def _shell_word(text: str) -> str:
    """The text as one word of a command. SQL's single quotes read best inside double ones, where that is safe."""
    if "'" in text and not re.search(r'["$`\\!]', text):
        return f'"{text}"'
    return shlex.quote(text)


def setting(key: str, value: object) -> str:
    """`key=value` as it is typed after `admit run`, quoted for a shell where it has to be."""
    return _shell_word(f"{key}={_hydra_value(value, nested=False)}")


def command(*words: object) -> str:
    """An `admit` command as it is typed into a shell: `command("report", path)`."""
    return " ".join(_shell_word(str(word)) for word in ("admit", *words))


def place_of(record: Mapping[str, Any]) -> str:
    """Where a row of `decisions` came from: `<source>:<row>`."""
    return f"{record['source']}:{record['row']}"


def describe_record(record: Mapping[str, Any]) -> str:
    """A row of `decisions` by its id and its place, or by its place alone if it has no id."""
    place = place_of(record)
    return place if record["trajectory_id"] == place else f"{record['trajectory_id']} ({place})"
