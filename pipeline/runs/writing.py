"""Deciding a job's records and writing the run folder's content."""

from collections import Counter
from datetime import UTC, datetime
from io import BytesIO
from typing import Any

import polars as pl

from pipeline import __version__, storage
from pipeline.config.policy import Policy
from pipeline.config.settings import Settings
from pipeline.runs.destination import Destination
from pipeline.runs.job_input import JobInput
from pipeline.runs.manifest import FORMAT_VERSION, Manifest
from pipeline.runs.payload.plan import placing_columns, write_admitted
from pipeline.runs.payload.shards import Parts, Written
from pipeline.stages.cautions import cautions
from pipeline.stages.columns import is_coded
from pipeline.stages.decide import Outcome, decide, decisions_table
from pipeline.stages.failure_limit import COUNTED, IS_FAILURE, commonest_causes
from pipeline.stages.groups import DEFAULT_KEY, group_key
from pipeline.stages.rewards import finite
from pipeline.vocabulary import DECISIONS

_ROWS_A_FILE = 1 << 19


def write_decisions(table: pl.DataFrame, path: str) -> dict[str, Any]:
    # Codes are written three times as fast as their words. Parquet stores both alike, and with the metadata of the
    # worded table every reader sees plain text.
    table.clear().cast({name: pl.String for name, dtype in table.schema.items() if is_coded(dtype)}).write_parquet(
        worded := BytesIO()
    )
    metadata = pl.read_parquet_metadata(worded.getvalue())
    with storage.open_write(path) as file:
        table.write_parquet(file, compression="zstd", compression_level=1, statistics=False, metadata=metadata)
    return {"name": path.rpartition("/")[2], "records": table.height, "bytes": storage.stat(path).size}


def count_decisions(counts: Counter[str]) -> dict[str, int]:
    return {decision: counts[decision] for decision in DECISIONS if counts[decision]}


def _results(outcome: Outcome, policy: Policy) -> Manifest:
    records = outcome.records
    admitted_reward = pl.col("training_reward").filter(pl.col("batch_id").is_not_null())
    counted, failures, mean = records.select(
        COUNTED.sum().alias("counted"), IS_FAILURE.sum(), finite(admitted_reward.mean()).fill_nan(None)
    ).row(0)
    last_group, last_batch = outcome.groups.select(
        pl.col("group_index", "batch_id").max().cast(pl.Int64).fill_null(-1)
    ).row(0)
    return {
        "status": outcome.status,
        "records": records.height,
        "decisions": count_decisions(Counter(dict(records["decision"].value_counts().iter_rows()))),
        "counted": counted,
        "failures": failures,
        "trips": outcome.trips,
        "failure_causes": commonest_causes(records.lazy().filter(IS_FAILURE)) if outcome.trips else [],
        "group_key": list(group_key(records, policy)) if records.height else [],
        "groups": last_group + 1,
        "batches": last_batch + 1,
        "mean_training_reward": mean and float(f"{mean:.10g}"),
        "cautions": cautions(outcome, policy),
    }


def _partition_notes(rollouts: JobInput, present: list[str]) -> list[str]:
    """Partitioned tables keep a column in their folders' names only, and without it separate groups merge."""
    folders = {file.source.rpartition("/")[0] for file in rollouts.files}
    named = {part.partition("=")[0] for folder in folders for part in folder.split("/") if "=" in part}
    return [
        f"Folders are named {name}=..., but no record has that field. "
        f"'input.path_fields={name}=(?P<{name}>[^/]+)' reads it."
        for name in DEFAULT_KEY
        if name in named and name not in present
    ]


def _inputs(rollouts: JobInput, present: list[str]) -> Manifest:
    files = zip(rollouts.files, rollouts.fingerprints(), rollouts.reports, strict=True)
    return {
        "notes": list(dict.fromkeys(note for report in rollouts.reports for note in report.notes))
        + _partition_notes(rollouts, present),
        "inputs": [
            {"source": file.source, "path": file.path, "bytes": file.size, "fingerprint": fingerprint}
            | {"format": report.format, "records": report.records}
            | ({"beside": list(report.beside)} if report.beside else {})
            for file, fingerprint, report in files
        ],
        "passed_over": rollouts.passed_over,
    }


def new_manifest(key: str, config: dict[str, Any]) -> Manifest:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {
        "format_version": FORMAT_VERSION,
        "admit_version": __version__,
        "created": created,
        "key": key,
        "config": config,
    }


def write_run(settings: Settings, rollouts: JobInput, place: Destination, key: str | None) -> Manifest:
    records = rollouts.records_for(settings)
    key = key or rollouts.key_for(settings)
    rollouts.progress("Deciding", 0)
    outcome = decide(records, settings)
    manifest = new_manifest(key, settings.model_dump(mode="json")) | _results(outcome, settings)
    inputs = _inputs(rollouts, records.columns)
    parts, decisions = Parts(place.folder_for("decisions"), key[:8] + place.tag), []
    for number, start in enumerate(range(0, records.height or 1, _ROWS_A_FILE)):
        rollouts.progress("Writing decisions", start / (records.height or 1))
        path = parts.path(number, "parquet")
        decisions.append(
            write_decisions(decisions_table(outcome.records.slice(start, _ROWS_A_FILE), settings, coded=True), path)
        )
    admitted: list[Written] = []
    payload = None
    if settings.output.payload and outcome.status == "ready":
        # The ids are most of the memory, and copying the payload has no use for them.
        records = placing_columns(outcome.records)
        del outcome
        parts = Parts(place.folder_for("admitted"), parts.tag)
        admitted, payload = write_admitted(records, rollouts, parts, settings.output.format)
    return manifest | {"payload": payload, "files": {"decisions": decisions, "admitted": admitted}} | inputs
