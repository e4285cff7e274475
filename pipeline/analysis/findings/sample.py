"""A bounded sample of a run's graded rollouts, with what the checks on graders need from their conversations."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import polars as pl

from pipeline import storage
from pipeline.analysis.conversation import conversation_of
from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Rows, within
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.conversations.messages import Message, UnknownShape, text_of
from pipeline.errors import Refused
from pipeline.runs.manifest import Manifest
from pipeline.runs.records import LOCATION_COLUMNS
from pipeline.sources.json.text import parse
from pipeline.sources.measures.built_in import Payload, repetition, tool_calls
from pipeline.vocabulary import Record

# The sample is a few evenly spread blocks of consecutive records, as those are cheap to read from any format.
_BLOCKS = 20
_BLOCK_SIZE = 100
# Reading stops at so many bytes of records, or of files that have to be converted before a record can be read.
_MOST_BYTES = 100 << 20
_CHARACTERS_A_TOKEN = 4
_COLUMNS = ("environment", "model", "task_id", "reward", "advantage", "output_tokens")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Sampled:
    """One graded rollout. What needs its conversation is None if that can't be read."""

    source: str
    row: int
    environment: str | None
    model: str | None
    task_id: str | None
    passed: bool
    advantage: float | None
    # As recorded, or else estimated from the conversation.
    output_tokens: int | None
    tool_calls: int | None = None
    repetition: float | None = None
    # None also if it is empty, calls a tool, or is text that the prompt supplied.
    last_reply: str | None = None

    @property
    def place(self) -> str:
        """`<source>:<row>`."""
        return f"{self.source}:{self.row}"


def selecting(rollouts: Iterable[Sampled]) -> str:
    """A predicate on `decisions` for just these rollouts."""
    return within(Rows(each.source, each.row, each.row) for each in rollouts)


def _choose(database: Database) -> pl.DataFrame:
    manifest = database.run.manifest
    in_a_block = pl.col("@position") % max(manifest.records // _BLOCKS, 1) < _BLOCK_SIZE
    is_graded = pl.sql_expr(IS_COUNTED) & (pl.col("ending") == "done") & pl.col("reward").is_not_null()
    place = LOCATION_COLUMNS if manifest.inputs else ("source", "row")
    return (
        database.frame().with_row_index("@position").filter(in_a_block, is_graded).select(*place, *_COLUMNS).collect()
    )


def _without_deleted_files(rows: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    """A series' finished input may be deleted, and the checks then see the rest. With none left, reading says so."""
    if manifest.series is None:
        return rows
    paths = {file.source: file.path for file in manifest.inputs}
    kept = [source for source in rows["source"].unique() if storage.exists(paths[source])]
    return rows.filter(pl.col("source").is_in(kept)) if kept else rows


def _within_budget(rows: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    """Those of the rows whose files can be read within the budget. The first file always can."""
    to_convert = {file.source: file.bytes for file in manifest.inputs if not file.in_place}
    sources = []
    spent = 0
    for source in rows["source"].unique(maintain_order=True):
        if source not in to_convert or spent < _MOST_BYTES:
            sources.append(source)
            spent += to_convert.get(source, 0)
    return rows.filter(pl.col("source").is_in(sources))


def _fetch(database: Database, rows: pl.DataFrame) -> Iterator[Record]:
    """The rows' records in order, until the budget is spent or they turn out to be a table with no messages."""
    path = database.run.manifest.settings.input.columns.get("messages", "messages")
    spent = 0.0
    for chunk in database.reader.stream(rows):
        if isinstance(chunk, list):
            yield from map(parse, chunk)
            spent += sum(map(len, chunk))
        else:
            fields = [name for name in chunk.columns if f"{path}.".startswith(f"{name}.")]
            if not fields:
                return
            yield from chunk.select(fields).iter_rows(named=True)
            spent += chunk.estimated_size()
        if spent > _MOST_BYTES:
            return


def _conversations(database: Database, rows: pl.DataFrame) -> Iterator[list[Message]]:
    try:
        for record in _fetch(database, rows):
            try:
                yield conversation_of(record, database.run.manifest.settings)
            except UnknownShape:
                yield []
    except Refused as error:
        logger.warning("The checks that read conversations are left out. %s", error)


def _last_reply(messages: list[Message], replies: list[Message]) -> str | None:
    text = text_of(replies[-1]["content"]).strip()
    prompts = (text_of(message["content"]) for message in messages if message["role"] in ("system", "user"))
    if not text or "tool_calls" in replies[-1] or any(text in prompt for prompt in prompts):
        return None
    return text


def _estimated_tokens(replies: list[Message]) -> int:
    characters = 0
    for reply in replies:
        characters += len(text_of(reply["content"])) + len(reply.get("reasoning_content", ""))
        characters += sum(len(call["function"]["arguments"]) for call in reply.get("tool_calls", ()))
    return characters // _CHARACTERS_A_TOKEN


def _sampled(row: Record, messages: list[Message]) -> Sampled:
    recorded = Sampled(
        source=row["source"],
        row=row["row"],
        environment=row["environment"],
        model=row["model"],
        task_id=row["task_id"],
        passed=row["reward"] >= 1,
        advantage=row["advantage"],
        output_tokens=row["output_tokens"],
    )
    payload = Payload(messages, {})
    if not payload.replies:  # Some harnesses log only the prompt, which says nothing of what the model did.
        return recorded
    return replace(
        recorded,
        output_tokens=_estimated_tokens(payload.replies) if row["output_tokens"] is None else row["output_tokens"],
        tool_calls=tool_calls(payload),
        repetition=repetition(payload),
        last_reply=_last_reply(messages, payload.replies),
    )


_samples: WeakKeyDictionary[Database, list[Sampled]] = WeakKeyDictionary()


def sample_of(database: Database) -> list[Sampled]:
    """The finished, graded rollouts among about 2,000 records, or among all of a smaller run. It is read once."""
    if database not in _samples:
        manifest = database.run.manifest
        rows = _within_budget(_without_deleted_files(_choose(database), manifest), manifest)
        # A gate's spool keeps no conversations.
        conversations = iter(list(_conversations(database, rows)) if manifest.inputs else ())
        _samples[database] = [_sampled(row, next(conversations, [])) for row in rows.iter_rows(named=True)]
    return _samples[database]
