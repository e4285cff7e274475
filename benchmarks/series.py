"""What a call of a series costs, against its own earlier calls: `python -m benchmarks.series [second|long]`.

second  A second night that adds 1% to a large first one.
long    Night 200 against night 2, each with the same amount of new records.
"""

import shutil
import sys
from statistics import median

import polars as pl

from benchmarks.harness import PEER_SETTINGS, admit_run, output_of, show, timed, workload
from benchmarks.workloads import IN_FLIGHT
from pipeline.config.settings import validate_settings
from pipeline.runs.job import run_job

FIRST_NIGHTS = (("agent", 300_000), ("tokens", 200_000))
NIGHTS = 200
RECORDS_A_NIGHT = 20_000
REPEATS = 3
INPUT = output_of("series-input")
SERIES = output_of("series")


def _start_afresh():
    for folder in (INPUT, SERIES):
        shutil.rmtree(folder, ignore_errors=True)
    INPUT.mkdir(parents=True)


def _time_night(number, repeats=REPEATS):
    """The median time of the call that adds run `number`. That run is removed before each repeat."""
    seconds = []
    for _ in range(repeats):
        shutil.rmtree(SERIES / str(number), ignore_errors=True)
        seconds.append(timed(admit_run(INPUT, "output.incremental=true", "groups.size=8")(SERIES)).seconds)
    return median(seconds)


def _read(path, rows=None):
    if path.suffix == ".jsonl":
        return pl.read_ndjson(path, n_rows=rows)
    return pl.read_parquet(path, n_rows=rows)


def _as_night(records, night):
    """The same records as new rollouts of new groups."""
    return records.with_columns(pl.format(f"{night}-{{}}", name).alias(name) for name in ("trajectory_id", "task_id"))


def second_night(kind, rows):
    """The first night has a whole workload, and the second 1% more, in a new file or appended to an old one."""
    _start_afresh()
    *others, last = sorted(workload(kind, rows).iterdir())
    for path in others:
        (INPUT / path.name).symlink_to(path)
    shutil.copy(last, INPUT)
    # A series waits until its run is on the disk, which an ordinary first run doesn't.
    ordinary = timed(admit_run(INPUT, "groups.size=8")(SERIES)).seconds
    shutil.rmtree(SERIES)
    first = _time_night(0, repeats=1)
    # Groups arrive interleaved, so the first rows alone would hold no whole one.
    count = rows // 100
    new = _as_night(_read(others[0], count + 2 * IN_FLIGHT).sort("task_id").head(count), 2)
    if last.suffix == ".jsonl":
        with (INPUT / last.name).open("ab") as file:
            new.write_ndjson(file)
    else:
        new.write_parquet(INPUT / "second.parquet")
    second = _time_night(1)
    return f"{kind} {rows:,}", f"{ordinary:.2f}", f"{first:.2f}", f"{second:.2f}", f"{first / second:.1f}"


def long_series():
    """Each night has a new file, and no old one is deleted. The nights in between run in this process."""
    _start_afresh()
    records = pl.concat(map(_read, sorted(workload("narrow-jsonl", RECORDS_A_NIGHT).iterdir())))
    policy = dict(setting.split("=") for setting in PEER_SETTINGS) | {"groups": {"size": 8}}
    paths = {"input": {"path": str(INPUT)}, "output": {"dir": str(SERIES), "incremental": True}}
    seconds = {}
    for night in range(1, NIGHTS + 1):
        _as_night(records, night).write_ndjson(INPUT / f"{night}.jsonl")
        if night in (2, NIGHTS):
            seconds[night] = _time_night(night - 1)
        else:
            run_job(validate_settings(policy | paths))
    return f"{RECORDS_A_NIGHT:,}", f"{seconds[2]:.2f}", f"{seconds[NIGHTS]:.2f}", f"{seconds[NIGHTS] / seconds[2]:.2f}"


def main(*parts):
    """Print the tables."""
    if "second" in parts or not parts:
        rows = [second_night(*first_night) for first_night in FIRST_NIGHTS]
        show(("first night's input", "ordinary run, s", "night 1, s", "night 2, s", "times as fast"), rows)
    if "long" in parts or not parts:
        show(("records a night", "night 2, s", f"night {NIGHTS}, s", "ratio"), [long_series()])
    _start_afresh()


if __name__ == "__main__":
    main(*sys.argv[1:])
