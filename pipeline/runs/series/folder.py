"""A series seen as one run, in which each record appears once."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from pipeline import storage
from pipeline.errors import Refused
from pipeline.runs.folder import RunFolder, Subfolder, holds_a_run, open_folder
from pipeline.runs.manifest import InputEntry, Manifest, PayloadLayout, StoredFile, StoredFiles
from pipeline.stages.totals import Totals

# In S3 most of a request is waiting.
REQUESTS_AT_ONCE = 32


def _numbers_in(folder: str) -> list[int]:
    if storage.is_remote(folder):
        from pipeline.storage import s3

        names = s3.subfolders(folder)
    else:
        names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def open_runs(folder: str) -> list[RunFolder]:
    """The runs `<folder>/0` and up. Refuses if one is missing, since its records would then be handed over again."""
    numbers = _numbers_in(folder)
    if numbers and not holds_a_run(f"{folder}/{numbers[-1]}"):
        numbers.pop()  # In S3, a call has begun that run and not finished it.
    for expected, number in enumerate(numbers):
        if number != expected:
            raise Refused(
                f"The series {folder} has a run {number} but no run {expected}, so what that one handed over is not "
                "known. Put it back (it can do without its admitted/), or start a new series in another folder."
            )
    paths = [f"{folder}/{number}" for number in numbers]
    if not storage.is_remote(folder):
        return list(map(open_folder, paths))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as requests:
        return list(requests.map(open_folder, paths))


def latest_entries(runs: Iterable[RunFolder]) -> dict[str, InputEntry]:
    """What these runs last saw of each input file, by its source name, in the order in which the files came."""
    return {
        entry.source: entry for run in runs for entry in (*run.manifest.inputs, *run.manifest.in_series.other_inputs)
    }


def final_decisions(run: RunFolder) -> list[StoredFile]:
    """The files that hold a run's decisions without those of waiting records, named from the run's folder."""
    copies = run.manifest.in_series.final_decisions
    return [
        _with_folder("series", copies[file.name]) if file.name in copies else _with_folder("decisions", file)
        for file in run.manifest.files.decisions
    ]


def _with_folder(folder: object, file: StoredFile) -> StoredFile:
    return replace(file, name=f"{folder}/{file.name}")


def _files_of_all(runs: Sequence[RunFolder]) -> StoredFiles:
    """A record that waited has a decision in several runs. Only the last run's waiting ones still stand."""
    decisions: list[StoredFile] = []
    admitted: list[StoredFile] = []
    for number, run in enumerate(runs):
        if run is runs[-1]:
            decisions += (_with_folder(f"{number}/decisions", file) for file in run.manifest.files.decisions)
        else:
            decisions += (_with_folder(number, file) for file in final_decisions(run))
        admitted += (_with_folder(f"{number}/admitted", file) for file in run.manifest.files.admitted)
    return StoredFiles(decisions=tuple(decisions), admitted=tuple(admitted))


def _payload_of_all(manifests: Sequence[Manifest]) -> PayloadLayout | None:
    """None unless every admitted record has been copied, and in one format."""
    payloads = [manifest.payload for manifest in manifests if manifest.status == "ready"]
    written = [payload for payload in payloads if payload is not None]
    if len(written) < len(payloads) or len({payload.format for payload in written}) != 1:
        return None
    json_text_fields = dict.fromkeys(name for payload in written for name in payload.json_text_fields)
    return PayloadLayout(format=written[0].format, json_text_fields=tuple(json_text_fields))


def _manifest_of_all(runs: Sequence[RunFolder], inputs: dict[str, InputEntry]) -> Manifest:
    manifests = [run.manifest for run in runs]
    last = manifests[-1]
    totals = sum((manifest.in_series.final_totals for manifest in manifests[:-1]), Totals()) + last.totals
    payload = _payload_of_all(manifests)
    files = _files_of_all(runs)
    passed_over = {source: why for manifest in manifests for source, why in manifest.passed_over.items()}
    return replace(
        last.with_totals(totals),
        # Batches that were handed over stay valid, whatever the last call met.
        status="ready" if totals.batches else last.status,
        trips=tuple(trip for manifest in manifests for trip in manifest.trips),
        # Each run lists only its commonest causes, and such lists don't add up.
        failure_causes=last.failure_causes if last.trips or len(runs) == 1 else (),
        group_fields=tuple(dict.fromkeys(name for manifest in manifests for name in manifest.group_fields)),
        payload=payload,
        files=files if payload else replace(files, admitted=()),
        inputs=tuple(inputs.values()),
        passed_over={source: why for source, why in passed_over.items() if not _has_records(inputs.get(source))},
    )


def _has_records(entry: InputEntry | None) -> bool:
    return entry is not None and entry.records > 0


@dataclass(frozen=True)
class SeriesFolder(RunFolder):
    """A whole series. Its manifest is not stored: it adds up those of its runs, under the last one's settings."""

    runs: tuple[RunFolder, ...]

    @property
    def parts(self) -> tuple[RunFolder, ...]:
        """Its runs in order. Each finds its input where the series last saw it."""
        return self.runs

    def _name_within(self, subfolder: Subfolder, file: StoredFile) -> str:
        return file.name


def open_series(folder: str) -> SeriesFolder:
    """The series in a folder that holds at least its run 0."""
    runs = open_runs(folder)
    inputs = latest_entries(runs)
    parts = (
        RunFolder(run.path, replace(run.manifest, inputs=tuple(inputs[entry.source] for entry in run.manifest.inputs)))
        for run in runs
    )
    return SeriesFolder(folder, _manifest_of_all(runs, inputs), tuple(parts))
