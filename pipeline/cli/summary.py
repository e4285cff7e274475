"""The summary at the end of a run. It is made from the manifest alone, so a repeated run prints the same."""

from collections.abc import Iterable, Iterator
from posixpath import dirname

from pipeline.analysis.decision_table import decision_rows
from pipeline.analysis.reward_terms import term_label
from pipeline.cli.terminal import indented, shown_path, table
from pipeline.runs.job import Finished
from pipeline.runs.manifest import Manifest
from pipeline.wording import command, plural

_MOST_TRIPS = 3
_WIDEST_REASON = 120


def _labelled(label: str, texts: Iterable[str]) -> list[str]:
    return [f"{label:<11}{text}" for text in texts]


def _decisions(manifest: Manifest) -> list[str]:
    rows = []
    for row in decision_rows(manifest):
        why = row.meaning if row.setting is None else f"{row.meaning} ({row.setting})"
        rows.append((row.label, f"{row.count:,}", f"{row.share:.1%}", why))
    return indented(table(("decision", "records", "share", "why (and what changes that)"), rows, _WIDEST_REASON))


def _input(manifest: Manifest) -> str:
    read = [file for file in manifest.inputs if file.source not in manifest.passed_over]
    text = plural(len(read), "file")
    if read:
        text += f" ({', '.join(dict.fromkeys(file.format for file in read))})"
    if manifest.passed_over:
        text += f"; {len(manifest.passed_over):,} passed over, listed in the manifest"
    return text


def _failures(manifest: Manifest) -> str:
    limit = manifest.settings.failure_limit
    limits = []
    if limit.window:
        limits.append(f"{100 * limit.max_rate:g}% of {limit.window:,} in a row")
    if limit.max_failures is not None:
        limits.append(f"more than {limit.max_failures:,} in all")
    share = f" ({manifest.failures / manifest.counted:.1%})" if manifest.counted else ""
    rule = f"a run trips at {' or '.join(limits)}" if limits else "there is no limit"
    return f"{manifest.failures:,} of {manifest.counted:,} counted{share}; {rule}"


def _trips_and_causes(manifest: Manifest) -> Iterator[str]:
    """Each trip with the errors that tripped it, or without a trip, the commonest errors."""
    for number, trip in enumerate(manifest.trips[:_MOST_TRIPS]):
        is_in_first_line = number == 0 and manifest.status != "ready"
        if not is_in_first_line:
            yield from _labelled("Withheld", [trip.describe()])
        yield from _labelled("Cause", (cause.describe() for cause in trip.causes))
    if len(manifest.trips) > _MOST_TRIPS:
        yield from _labelled(
            "Withheld", [f"{plural(len(manifest.trips) - _MOST_TRIPS, 'more trip')}; see the manifest"]
        )
    if not any(trip.causes for trip in manifest.trips):
        yield from _labelled("Cause", (cause.describe() for cause in manifest.failure_causes))


def _reward_terms(manifest: Manifest) -> Iterator[str]:
    if manifest.term_means and manifest.mean_training_reward is not None:
        terms = ", ".join(f"{term_label(column)} {mean:.4g}" for column, mean in manifest.term_means.items())
        yield f"means over the admitted: training reward {manifest.mean_training_reward:.4g}, {terms}"


def earlier_version_note(what: str) -> str:
    """What to say when a repeated command finds runs that an earlier version made."""
    return (
        f"An earlier version of Admit made {what}, and some defaults have changed since. "
        "To decide again, use another output.dir or set output.overwrite=true."
    )


def _notes(manifest: Manifest) -> Iterator[str]:
    if manifest.is_from_earlier_version:
        yield earlier_version_note("this run")
    if manifest.settings.density_aware_training:
        yield "density_aware_training=true makes train_on_truncation true."
    yield from manifest.notes
    yield from (caution.message for caution in manifest.cautions)
    if manifest.payload and manifest.payload.json_text_fields:
        yield f"Stored as JSON text, having no one Parquet type: {', '.join(manifest.payload.json_text_fields)}."


def _files(finished: Finished) -> str:
    admitted = "admitted/, " if finished.run.manifest.files.admitted else ""
    already = " (already there, from the same settings and input)" if finished.repeated else ""
    return f"{shown_path(finished.run.path)}: {admitted}decisions/, manifest.json{already}"


def _series(finished: Finished) -> Iterator[str]:
    """Where the series stands. The rest of the summary is about this call's run alone."""
    series = finished.run.manifest.series
    if series is None:
        return
    folder = shown_path(dirname(finished.run.path))
    so_far = f"{plural(series.number + 1, 'run')} and {plural(series.next_numbers.batch_id, 'batch')} so far"
    yield f"{folder}: {so_far}, with {plural(series.waiting_records, 'record')} waiting for the next call"


def summary(finished: Finished, *, on_sample: bool) -> Iterator[str]:
    """The lines that say what was kept, why the rest was not, where the files are and what to run next."""
    manifest = finished.run.manifest
    # A series is asked about as a whole.
    folder = shown_path(dirname(finished.run.path) if manifest.series else finished.run.path)
    yield finished.describe()
    if not finished.written:
        return
    if manifest.records:
        yield ""
        yield from _decisions(manifest)
    yield ""
    yield from _labelled("Input", ["the built-in synthetic sample" if on_sample else _input(manifest)])
    yield from _labelled("Failures", [_failures(manifest)])
    yield from _trips_and_causes(manifest)
    yield from _labelled("Reward", _reward_terms(manifest))
    yield from _labelled("Group key", [", ".join(manifest.group_fields) or "none"])
    yield from _labelled("Note", _notes(manifest))
    yield from _labelled("Files", [_files(finished)])
    yield from _labelled("Series", _series(finished))
    yield from _labelled("Next", [command("report", folder)])
    yield from _labelled("", [command("view", folder)])
    yield from _labelled("", [command("sql", folder, "select ending, decision, count(*) from decisions group by all")])
