"""Deciding a job's records and writing the run folder's content."""

from collections import Counter

import msgspec
import polars as pl

from pipeline.config.policy import Policy
from pipeline.config.settings import Settings
from pipeline.runs.decisions import write_decisions
from pipeline.runs.destination import Destination
from pipeline.runs.file_names import FileNames
from pipeline.runs.job_input import JobInput
from pipeline.runs.manifest import Manifest, Payload, StoredFile, StoredFiles
from pipeline.runs.payload.plan import placing_columns, write_admitted
from pipeline.stages.cautions import cautions
from pipeline.stages.decide import Outcome, decide, decisions_table
from pipeline.stages.error_kinds import failure_causes
from pipeline.stages.failure_limit import COUNTED, IS_FAILURE
from pipeline.stages.groups import group_key
from pipeline.stages.rewards import finite
from pipeline.stages.totals import Caution, Totals
from pipeline.stages.trips import Trip
from pipeline.vocabulary import DECISIONS

_ROWS_A_FILE = 1 << 19


def count_decisions(counts: Counter[str]) -> dict[str, int]:
    return {decision: counts[decision] for decision in DECISIONS if counts[decision]}


def _totals(outcome: Outcome, policy: Policy) -> Totals:
    records = outcome.records
    admitted_reward = pl.col("training_reward").filter(pl.col("batch_id").is_not_null())
    counted, failures, mean = records.select(
        COUNTED.sum().alias("counted"), IS_FAILURE.sum(), finite(admitted_reward.mean()).fill_nan(None)
    ).row(0)
    last_group, last_batch = outcome.groups.select(
        pl.col("group_index", "batch_id").max().cast(pl.Int64).fill_null(-1)
    ).row(0)
    return Totals(
        records=records.height,
        decisions=count_decisions(Counter(dict(records["decision"].value_counts().iter_rows()))),
        counted=counted,
        failures=failures,
        groups=last_group + 1,
        batches=last_batch + 1,
        mean_training_reward=mean and float(f"{mean:.10g}"),
        cautions=msgspec.convert(cautions(outcome, policy), tuple[Caution, ...]),
    )


def write_run(settings: Settings, rollouts: JobInput, place: Destination, key: str | None) -> Manifest:
    records = rollouts.records_for(settings)
    key = key or rollouts.key_for(settings)
    rollouts.progress("Deciding", 0)
    outcome = decide(records, settings)
    manifest = Manifest.new(
        key=key,
        settings=settings,
        status=outcome.status,
        totals=_totals(outcome, settings),
        trips=msgspec.convert(outcome.trips, tuple[Trip, ...]),
        failure_causes=failure_causes(outcome.records.lazy().filter(IS_FAILURE)) if outcome.trips else (),
        group_fields=list(group_key(records, settings)) if records.height else (),
        notes=rollouts.notes,
        inputs=rollouts.entries(),
        passed_over=rollouts.passed_over,
    )
    names, decisions = FileNames(place.folder_for("decisions"), key[:8] + place.tag), []
    for number, start in enumerate(range(0, records.height or 1, _ROWS_A_FILE)):
        rollouts.progress("Writing decisions", start / (records.height or 1))
        path = names.path(number, "parquet")
        decisions.append(
            write_decisions(decisions_table(outcome.records.slice(start, _ROWS_A_FILE), settings, coded=True), path)
        )
    admitted: list[StoredFile] = []
    payload: Payload | None = None
    if settings.output.payload and outcome.status == "ready":
        # The ids are most of the memory, and copying the payload has no use for them.
        records = placing_columns(outcome.records)
        del outcome
        names = FileNames(place.folder_for("admitted"), names.tag)
        admitted, payload = write_admitted(records, rollouts, names, settings.output.format)
    files = StoredFiles(decisions=tuple(decisions), admitted=tuple(admitted))
    return msgspec.structs.replace(manifest, payload=payload, files=files)
