"""`manifest.json`: what was run, on what, and with which result. Importing it is cheap: no Polars, no pydantic."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from posixpath import basename
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from pipeline import __version__, storage
from pipeline.errors import Refused
from pipeline.sources.files import NO_HINTS, ImportHints
from pipeline.stages.totals import Caution, Totals
from pipeline.stages.trips import FailureCause, Trip
from pipeline.vocabulary import Status
from pipeline.wording import plural

if TYPE_CHECKING:
    from pipeline.config.settings import Settings

FORMAT_VERSION = 2
PayloadFormat = Literal["jsonl", "parquet"]


class StoredFile(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file in a run folder. Its size tells a reader whether it is whole."""

    name: str
    records: int
    bytes: int
    # Only for `admitted/`.
    first_batch: int | None = None
    last_batch: int | None = None

    @classmethod
    def at(cls, path: str, records: int) -> "StoredFile":
        """The entry for a file that has just been written."""
        return cls(name=basename(path), records=records, bytes=storage.stat(path).size)


class StoredFiles(msgspec.Struct, frozen=True, kw_only=True):
    """The files of each of a run's subfolders, in order."""

    decisions: tuple[StoredFile, ...] = ()
    admitted: tuple[StoredFile, ...] = ()


class PayloadLayout(msgspec.Struct, frozen=True, kw_only=True):
    """How `admitted/` holds the records."""

    format: PayloadFormat
    # Fields that no one Parquet type holds exactly, and which are therefore JSON text.
    json_text_fields: tuple[str, ...] = ()


class InputEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An input file as it was read: enough to tell whether it has changed, and to fetch its records again."""

    source: str
    path: str
    bytes: int
    fingerprint: str
    # jsonl, json, parquet, csv, or an importer's name.
    format: str
    records: int
    # The other files that its importer looked for, by their paths from its folder.
    companions: tuple[str, ...] = msgspec.field(default=(), name="beside")
    # What its importer learnt about it from the rest of the input.
    hints: ImportHints = NO_HINTS
    # While the file system still gives this, the file need not be hashed again. Format 1 has none.
    stamp: str | None = None
    # Whether its records can be read from where they lie. Any other file is converted to a scratch file first.
    in_place: bool = False
    # The values that its path gives, and the names of those that some record lacks and so has to be given.
    folder_fields: dict[str, Any] = {}
    lacked_fields: tuple[str, ...] = ()
    # Whether some record may already have a field that is added on the way to `admitted/`.
    has_added_fields: bool = False
    # In a series, lines may be appended to it. `bytes` and `fingerprint` then describe what had been read.
    may_grow: bool = False
    # In a series, for plain JSON Lines: how many lines have been read.
    lines: int = 0
    # In a series, for plain JSON Lines: a hash of the first line, by which the file is found after a move.
    first_line: str | None = None
    # In a series, for a file that its tool wrote anew: where each record that left its `row` is now, or 0 if gone.
    moved_rows: dict[int, int] = {}

    @property
    def is_table(self) -> bool:
        """Whether it is Parquet or CSV, as opposed to some form of JSON."""
        return self.format in ("parquet", "csv")

    @property
    def is_imported(self) -> bool:
        """Whether it is another tool's, which an importer reads."""
        return not self.is_table and self.format not in ("jsonl", "json")

    @property
    def is_plain_lines(self) -> bool:
        """Whether it is uncompressed JSON Lines in Admit's own layout, any part of which can be read alone."""
        return self.in_place and not self.is_table


class NextNumbers(msgspec.Struct, frozen=True, kw_only=True):
    """Where the next run of a series starts to count each of these columns of decisions."""

    group_key: int = 0
    group_index: int = 0
    batch_id: int = 0


class SeriesRun(msgspec.Struct, frozen=True, kw_only=True):
    """What one run of a series leaves for the next. Its files are in `series/`."""

    # From 0. It is the name of the run's folder.
    number: int
    next_numbers: NextNumbers
    # The records that the next call judges again, and those of them that wait only for their group or batch.
    waiting_records: int
    waiting_but_ready: int
    # Of the run's other records.
    final_totals: Totals
    waiting: StoredFile
    # Hashes by which later copies of the run's judged records are known.
    identities: StoredFile
    # By the name of each file of decisions that has waiting records: its copy without them.
    final_decisions: dict[str, StoredFile]
    # The files that the call read, or found moved or touched, but that gave the run no record.
    other_inputs: tuple[InputEntry, ...]
    # The folders of input that later calls need not look into, each with a digest of its files' names and stamps.
    settled_folders: dict[str, str] = {}

    @property
    def files(self) -> tuple[StoredFile, ...]:
        """Every file in `series/`."""
        return (self.waiting, self.identities, *self.final_decisions.values())


class Manifest(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """A run's manifest. The attributes are the keys of `manifest.json`, but for `group_fields`."""

    # The format in which the run was stored, also after a migration.
    format_version: int
    admit_version: str
    created: str
    # Equal for two runs exactly when their settings, code and input are.
    key: str
    # The effective settings as JSON. `settings` has them typed.
    config: dict[str, Any]
    # For a sweep's job: the settings that the sweep varies, as they were typed.
    swept: dict[str, str] = {}
    status: Status
    records: int
    decisions: dict[str, int]
    filtered_by: dict[str, int] = {}
    counted: int
    failures: int
    trips: tuple[Trip, ...]
    failure_causes: tuple[FailureCause, ...]
    # The fields whose values a group's records share.
    group_fields: tuple[str, ...] = msgspec.field(name="group_key")
    groups: int
    batches: int
    mean_training_reward: float | None
    term_means: dict[str, float] = {}
    cautions: tuple[Caution, ...]
    # None if there is no `admitted/`.
    payload: PayloadLayout | None
    files: StoredFiles
    notes: tuple[str, ...]
    # Empty for a gate's spool.
    inputs: tuple[InputEntry, ...]
    # A hash of each other thing that the result depends on, such as the source of a user's function, by its name.
    dependencies: dict[str, str] = {}
    # Why each file that was found but not read was left, by its source name.
    passed_over: dict[str, str]
    # None outside a series.
    series: SeriesRun | None = None

    @classmethod
    def new(
        cls,
        *,
        key: str,
        settings: "Settings",
        status: Status,
        totals: Totals,
        trips: Sequence[Trip] = (),
        failure_causes: Sequence[FailureCause] = (),
        group_fields: Sequence[str] = (),
        files: StoredFiles | None = None,
        payload: PayloadLayout | None = None,
        notes: Sequence[str] = (),
        inputs: Sequence[InputEntry] = (),
        dependencies: Mapping[str, str] | None = None,
    ) -> "Manifest":
        """The manifest of decisions that were made just now, by a job or by a gate."""
        return cls(
            format_version=FORMAT_VERSION,
            admit_version=__version__,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            key=key,
            config=settings.model_dump(mode="json"),
            status=status,
            trips=tuple(trips),
            failure_causes=tuple(failure_causes),
            group_fields=tuple(group_fields),
            files=files or StoredFiles(),
            payload=payload,
            notes=tuple(notes),
            inputs=tuple(inputs),
            dependencies=dict(dependencies or {}),
            passed_over={},
            **vars(totals),
        )

    @cached_property
    def settings(self) -> "Settings":
        """The settings that made the run. The functions that they name are not imported."""
        from pipeline.config.settings import validate_settings

        return validate_settings(self.config)

    @property
    def is_from_earlier_version(self) -> bool:
        """Whether it has an earlier format. The same settings and input may then be decided differently today."""
        return self.format_version < FORMAT_VERSION

    @property
    def in_series(self) -> SeriesRun:
        """`series`, for a run that lies in one. Refuses a run that was put there but is no part of it."""
        if self.series is None:
            raise Refused(f"The run {self.config['output']['dir']} lies in a series but is no part of it. Move it out.")
        return self.series

    @property
    def totals(self) -> Totals:
        """The run's counts and cautions."""
        return Totals(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Totals)})

    def with_totals(self, totals: Totals) -> "Manifest":
        """This manifest with other counts and cautions."""
        return msgspec.structs.replace(self, **vars(totals))

    @property
    def admitted(self) -> int:
        """How many records were admitted."""
        return self.decisions.get("admitted", 0)

    def describe(self) -> str:
        """The run's result in a sentence or two."""
        records = plural(self.records, "record")
        if self.status == "ready":
            batches = f"{plural(self.groups, 'group')} and {plural(self.batches, 'batch')}"
            return f"Ready: {self.admitted:,} of {records} admitted, in {batches}."
        if self.trips:
            handed_over = "no more batches were" if self.batches else "no batch was"
            return f"Failure limit exceeded, so {handed_over} handed over. {self.trips[0].describe()}"
        if not self.records:
            return "Nothing was admitted: the input holds no records."
        commonest = max(self.decisions, key=self.decisions.__getitem__)
        return f"Nothing was admitted: {self.decisions[commonest]:,} of {records} got {commonest}."

    def encode(self) -> bytes:
        """The content of `manifest.json`."""
        # Unlike msgspec's encoder, the standard one can write a file name that is not UTF-8.
        return json.dumps(msgspec.to_builtins(self), indent=2).encode() + b"\n"

    def to_dict(self) -> dict[str, Any]:
        """`manifest.json` as plain dicts and lists, which is how users get it."""
        values: dict[str, Any] = json.loads(json.dumps(msgspec.to_builtins(self)))
        return values


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Give the settings that came later their defaults. The models default everything else that is new."""
    from pipeline.config.settings import validate_settings

    return stored | {"config": validate_settings(stored.get("config", {})).model_dump(mode="json")}


def from_dict(stored: object, where: str) -> Manifest:
    """A stored manifest of any format so far. `where` names it in a refusal."""
    damaged = Refused(f"{where} is damaged or is not Admit's. Make the run again, into a new folder.")
    if not isinstance(stored, dict) or stored.get("format_version") not in range(1, 1000):
        raise damaged
    version = stored["format_version"]
    if version > FORMAT_VERSION:
        raise Refused(
            f"{where} has format {version}, from a newer Admit; this one reads up to {FORMAT_VERSION}. Upgrade Admit."
        )
    try:
        return msgspec.convert(_from_format_1(stored) if version == 1 else stored, Manifest, str_keys=True)
    except (msgspec.ValidationError, Refused, AttributeError):
        raise damaged from None


def decode(content: bytes, where: str) -> Manifest:
    """The manifest in a `manifest.json` of any format so far. `where` names it in a refusal."""
    try:
        stored = json.loads(content)
    except ValueError:
        stored = None
    return from_dict(stored, where)
