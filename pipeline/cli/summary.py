"""The summary at the end of a run. It is made from the manifest alone, so a repeated run prints the same."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pipeline.cli.terminal import shown_path, table
from pipeline.wording import MEANINGS, admitting_setting, counted, describe_cause, describe_outcome, describe_trip

if TYPE_CHECKING:
    from pipeline.runs.job import Finished

_MOST_TRIPS = 3


def _decisions(manifest: dict[str, Any]) -> Iterator[str]:
    rows = []
    for decision, count in sorted(manifest["decisions"].items(), key=lambda item: item[0] != "admitted"):
        setting = admitting_setting(decision)
        why = MEANINGS[decision] + (f" ({setting})" if setting else "")
        rows.append((decision, f"{count:,}", f"{count / manifest['records']:.1%}", why))
    yield from (
        f"  {line}" for line in table(("decision", "records", "share", "why (and what changes that)"), rows, 120)
    )


def _failures(manifest: dict[str, Any]) -> Iterator[str]:
    limit = manifest["config"]["failure_limit"]
    limits = [f"{limit['max_rate']:.0%} of {limit['window']:,} in a row"] if limit["window"] else []
    limits += [f"more than {limit['max_failures']:,} in all"] if limit["max_failures"] is not None else []
    share = f" ({manifest['failures'] / manifest['counted']:.1%})" if manifest["counted"] else ""
    rule = f"a run trips at {' or '.join(limits)}" if limits else "there is no limit"
    yield f"Failures   {manifest['failures']:,} of {manifest['counted']:,} counted{share}; {rule}"
    trips = manifest["trips"][manifest["status"] != "ready" :]
    yield from (f"Withheld   {describe_trip(trip)}" for trip in trips[:_MOST_TRIPS])
    if len(trips) > _MOST_TRIPS:
        yield f"Withheld   {counted(len(trips) - _MOST_TRIPS, 'more run')}; see the manifest"
    yield from (f"Cause      {describe_cause(cause)}" for cause in manifest["failure_causes"])


def _notes(manifest: dict[str, Any]) -> Iterator[str]:
    if manifest["config"]["density_aware_training"]:
        yield "density_aware_training=true makes train_on_truncation true."
    yield from manifest["notes"]
    yield from (caution["message"] for caution in manifest["cautions"])
    if fields := (manifest["payload"] or {}).get("json_text_fields"):
        yield f"Stored as JSON text, having no one Parquet type: {', '.join(fields)}."


def summary(finished: "Finished", *, on_sample: bool) -> Iterator[str]:
    manifest, folder = finished.run.manifest, shown_path(finished.run.path)
    yield describe_outcome(manifest)
    if manifest["records"]:
        yield ""
        yield from _decisions(manifest)
    yield ""
    read = [file for file in manifest["inputs"] if file["source"] not in manifest["passed_over"]]
    formats = ", ".join(dict.fromkeys(file["format"] for file in read))
    passed = (
        f"; {len(manifest['passed_over']):,} passed over, listed in the manifest" if manifest["passed_over"] else ""
    )
    yield "Input      " + (
        "the built-in synthetic sample"
        if on_sample
        else f"{counted(len(read), 'file')}{formats and f' ({formats})'}{passed}"
    )
    yield from _failures(manifest)
    yield f"Group key  {', '.join(manifest['group_key']) or 'none'}"
    yield from (f"Note       {note}" for note in _notes(manifest))
    parts = ["admitted/"] if manifest["files"]["admitted"] else []
    already = " (already there, from the same settings and input)" if finished.repeated else ""
    yield f"Files      {folder}: {', '.join([*parts, 'decisions/', 'manifest.json'])}{already}"
    yield f"Next       admit report {shlex.quote(folder)}"
    yield f'           admit sql {shlex.quote(folder)} "select ending, decision, count(*) from decisions group by all"'
