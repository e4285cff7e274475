"""What the first pass is asked to take from each record, and finding a value by its dotted path."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pipeline.conversations.sequences import FIELDS_READ_FOR_TOKENS
from pipeline.vocabulary import ORDER, SCALAR_FIELDS, kept_name

if TYPE_CHECKING:
    from pipeline.config.policy import Policy

COMPONENTS = "reward_components"


@dataclass(frozen=True)
class Request:
    """The columns to make of each record, and how to read the files that hold the records."""

    # Column name to the dotted paths that may hold it; the first with a value counts.
    paths: dict[str, tuple[str, ...]]
    components: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # Fields beyond the standard ones that name a group, and so are text.
    ids: tuple[str, ...] = ()
    # Where each field that the token checks read lies. With none, tokens are not checked.
    token_paths: dict[str, str] = field(default_factory=dict)
    messages_path: str | None = None
    # Whether to say of each record if it has a conversation, so that a bare grade can be told from a rollout.
    marks_messages: bool = False
    # As the setting `measures` names them.
    measures: tuple[str, ...] = ()
    # Users' functions are looked for from here, wherever a worker was started.
    working_folder: str = "."
    format: str = "auto"
    scorer: str | None = None
    encoding: str = "utf-8"

    @property
    def column_paths(self) -> tuple[str, ...]:
        """Every path whose value may become a column."""
        return tuple(path for paths in self.paths.values() for path in paths)

    @property
    def flat_components(self) -> dict[str, str]:
        """From the column that a flattened table would have, such as `reward_components.tests`, to its component."""
        return {f"{path}.{name}": name for path in self.paths.get(COMPONENTS, ()) for name in self.components}


def request_for(policies: Iterable["Policy"], **options: Any) -> Request:
    """What policies that share their `input` settings need from the records. `options` are fields of `Request`.

    Imports the users' measure functions, so that one which can't be loaded is refused before any input is read.
    """
    from pipeline.config.functions import is_function, load_function

    policies = list(policies)
    for policy in policies:
        policy.refuse_unnamed_code()
    measures = tuple(dict.fromkeys(name for policy in policies for name in policy.measures))
    for name in filter(is_function, measures):
        load_function(name)

    reading = policies[0].input
    components = tuple(sorted({name for policy in policies for name in policy.component_names}))
    keep = tuple(dict.fromkeys(name for policy in policies for name in policy.kept_fields))
    paths: dict[str, tuple[str, ...]]
    paths = {name: (path,) for name, path in _mapped(SCALAR_FIELDS, reading.columns).items()}
    if "run_id" not in reading.columns:
        paths["run_id"] = ("run_id", "training_run_id")
    if components:
        paths |= {name: (path,) for name, path in _mapped([COMPONENTS], reading.columns).items()}
    paths |= {kept_name(name): (name,) for name in keep}
    if reading.order_by is not None:
        paths[ORDER] = paths.get(reading.order_by, (reading.order_by,))
    ids = {name for policy in policies for name in policy.groups.by or () if name not in SCALAR_FIELDS}
    return Request(
        paths,
        components,
        keep,
        ids=tuple(sorted(ids)),
        token_paths=_mapped(FIELDS_READ_FOR_TOKENS, reading.columns),
        messages_path=_mapped(["messages"], reading.columns).get("messages"),
        marks_messages=reading.on_conflict == "latest",
        measures=measures,
        working_folder=os.getcwd() if measures else ".",
        **options,
    )


def _mapped(fields: Iterable[str], columns: Mapping[str, str | bool]) -> dict[str, str]:
    """Each field's path under `input.columns`, without the fields that it switches off."""
    paths = {name: columns.get(name, name) for name in fields}
    return {name: path for name, path in paths.items() if isinstance(path, str)}


def is_index(step: str) -> bool:
    """Whether a step of a dotted path can pick from a list."""
    return step.removeprefix("-").isdecimal()


def dig(value: Any, path: str, absent: Any = None) -> Any:
    """The value at a dotted path. A number picks from a list, and a key may itself hold dots."""
    if value is None:
        return absent
    head, _, rest = path.partition(".")
    if type(value) is dict or isinstance(value, Mapping):  # The first test is much the faster.
        if path in value:
            return value[path]
        return dig(value[head], rest, absent) if head in value else absent
    if isinstance(value, list) and is_index(head) and -len(value) <= int(head) < len(value):
        item = value[int(head)]
        return dig(item, rest, absent) if rest else item
    return absent


def fields_on(paths: Iterable[str], fields: Iterable[str]) -> list[str]:
    """Those of a record's or table's own fields at which one of the dotted paths begins."""
    paths = list(paths)
    return [name for name in fields if any(path == name or path.startswith(f"{name}.") for path in paths)]
