"""Deciding a job's records and writing the run folder's content."""

from collections.abc import Sequence

import msgspec

from pipeline.config.settings import Settings
from pipeline.runs.decisions import write_decision_files
from pipeline.runs.destination import Destination
from pipeline.runs.job_input import JobInput
from pipeline.runs.keys import run_key
from pipeline.runs.manifest import InputEntry, Manifest, StoredFiles
from pipeline.runs.payload.admitted import Admitted, write_admitted
from pipeline.runs.payload.plan import columns_to_plan, in_batch_order, make_plan
from pipeline.stages.counting import count_totals
from pipeline.stages.decide import Outcome, decide
from pipeline.stages.error_kinds import failure_causes
from pipeline.stages.failure_limit import IS_FAILURE
from pipeline.stages.groups import group_fields


def describe_outcome(
    outcome: Outcome, settings: Settings, inputs: Sequence[InputEntry], dependencies: dict[str, str]
) -> Manifest:
    """The manifest of a job's decisions, as yet without notes or files."""
    records = outcome.records
    totals = count_totals(records, settings)
    return Manifest.new(
        key=run_key(settings, inputs, dependencies),
        settings=settings,
        status=outcome.status,
        totals=totals,
        trips=outcome.trips,
        failure_causes=failure_causes(records.lazy().filter(IS_FAILURE)) if totals.failures else (),
        group_fields=list(group_fields(records, settings)) if records.height else (),
        inputs=inputs,
        dependencies=dependencies,
    )


def write_run(settings: Settings, job_input: JobInput, destination: Destination) -> Manifest:
    """Decide a job and write its files. Returns its manifest, which is for the caller to commit."""
    workspace = job_input.workspace
    # Hashed before the code runs, so that an edit during the run can't pass for what ran.
    dependencies = job_input.dependencies(settings)
    prepared = job_input.records_for(settings)
    workspace.progress("Deciding", 0)
    outcome = decide(prepared, settings)
    manifest = describe_outcome(outcome, settings, job_input.entries, dependencies)
    names = destination.file_names("decisions", manifest.key)
    decisions = write_decision_files(outcome.records, settings, job_input.entries, names, workspace.progress)

    admitted = Admitted(None, ())
    if settings.output.payload and outcome.status == "ready":
        # The ids are most of the memory, and copying the payload has no use for them.
        decided = columns_to_plan(outcome.records)
        del prepared, outcome
        plan = make_plan(in_batch_order(decided), job_input.origins, settings.input)
        del decided
        names = destination.file_names("admitted", manifest.key)
        admitted = write_admitted(plan, names, settings.output.format, workspace)
    return msgspec.structs.replace(
        manifest,
        payload=admitted.payload,
        files=StoredFiles(decisions=decisions, admitted=admitted.files),
        notes=tuple(job_input.notes),
        passed_over=job_input.passed_over,
    )
