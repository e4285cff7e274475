"""The loader: `python -m benchmarks.loader [no_copy] [ranks] [varied_keys] [beside_datasets]`.

no_copy          From token files to padded arrays, against the `ledger` script and reading its output back
ranks            What one rank of eight pays, against a single rank
varied_keys      `batch.records` when objects' keys differ from task to task, at two sizes
beside_datasets  Against `datasets`. It needs the integrations environment, and runs only if it is named.
"""

import json
import sys
import tempfile
import time
from statistics import median

import polars as pl

from benchmarks.harness import admit_run, made, output_of, peer_run, show, side_by_side, timed, workload
from pipeline import open_run

REPEATS = 3


def reader_run(name, folder):
    """The command by which a new process reads a folder into padded arrays."""
    return [sys.executable, "-m", "benchmarks.readers", name, folder]


def no_copy():
    """Each side is two whole processes, one after the other: the job, and the reader that makes the same arrays."""
    source = workload("tokens", 200_000)
    sides = {
        "Admit, no copy": ("admit", admit_run(source, "output.payload=false")),
        "ledger": ("ledger", peer_run("ledger", source)),
    }
    timings = {name: [] for name in sides}
    for _ in range(REPEATS):
        for name, (reader, job) in sides.items():
            deciding = side_by_side({reader: job}, 1)[reader]
            reading = timed(reader_run(reader, output_of(reader)))
            memory = max(deciding.gigabytes, reading.gigabytes)
            timings[name].append((deciding.seconds, reading.seconds, deciding.seconds + reading.seconds, memory))
    medians = {name: [median(column) for column in zip(*found, strict=True)] for name, found in timings.items()}
    rows = [
        (name, *(f"{figure:.2f}" for figure in (*figures, medians["ledger"][2] / figures[2])))
        for name, figures in medians.items()
    ]
    show(("tokens 200000", "job s", "reading s", "total s", "GB", "speed"), rows)


def seconds_of(call):
    """The median time of a call."""
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return median(seconds)


def token_runs():
    """A run on the same tokens in each format, by the format's name. Each replaces the one before."""
    tokens = workload("tokens", 30_000)
    as_json = made("tokens-as-json", lambda folder: pl.scan_parquet(tokens).sink_ndjson(folder / "tokens.jsonl"))
    for name, source in (("Parquet", tokens), ("JSON Lines", as_json)):
        side_by_side({"loader": admit_run(source)}, 1)
        yield name, output_of("loader")


def loading_seconds(folder, world_size=1):
    """The time that rank 0 takes to make arrays of its share of every batch."""
    return seconds_of(lambda: [len(batch.to_numpy()) for batch in open_run(folder).batches(0, world_size)])


def ranks():
    """One rank of eight would ideally take an eighth of the time."""
    rows = [(name, *(f"{loading_seconds(folder, size):.2f}" for size in (1, 8))) for name, folder in token_runs()]
    show(("tokens 30000", "one rank, s", "one of eight, s"), rows)


def write_varied_keys(folder, count):
    """Rollouts with the results of 20 tests that only their task has."""
    with (folder / "rollouts.jsonl").open("w") as file:
        for number in range(count):
            tests = {f"test_{number // 8}_{case}": case % 2 == 0 for case in range(20)}
            record = {"task_id": number // 8, "termination_reason": "ENV_DONE", "reward": number % 2, "tests": tests}
            file.write(json.dumps(record) + "\n")


def varied_keys():
    """Timed once for each run, since only the first use of `records` looks for the fields' types."""
    rows = []
    for count in (20_000, 80_000):
        source = made(f"varied-keys-{count}", lambda folder, count=count: write_varied_keys(folder, count))
        side_by_side({"loader": admit_run(source)}, 1)
        started = time.perf_counter()
        loaded = sum(batch.records.height for batch in open_run(output_of("loader")).batches())
        seconds = time.perf_counter() - started
        rows.append((f"{loaded:,}", f"{(source / 'rollouts.jsonl').stat().st_size / 1e6:.0f}", f"{seconds:.2f}"))
    show(("records", "MB", "s"), rows)


def with_datasets(files, seconds_once_cached):
    """Load the files with `datasets`, and pad each batch."""
    import datasets
    import torch

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        kind = files[0].suffix[1:].replace("jsonl", "json")
        data = datasets.load_dataset(kind, data_files=list(map(str, files)), cache_dir=cache, split="train")
        cached = time.perf_counter()
        for batch in data.with_format("torch", columns=["token_ids", "logprobs", "advantage"]).iter(454):
            input_ids = torch.nn.utils.rnn.pad_sequence(list(batch["token_ids"]), batch_first=True)
            torch.nn.utils.rnn.pad_sequence(list(batch["logprobs"]), batch_first=True)
            lengths = torch.tensor([len(row) for row in batch["token_ids"]])
            (torch.arange(input_ids.shape[1]) < lengths[:, None]).long().float()
        seconds_once_cached.append(time.perf_counter() - cached)


def beside_datasets():
    """Both read the same `admitted/`."""
    rows = []
    for name, folder in token_runs():
        files = sorted((folder / "admitted").iterdir())
        once_cached = []
        ours = loading_seconds(folder)
        theirs = seconds_of(lambda files=files, once_cached=once_cached: with_datasets(files, once_cached))
        figures = (ours, theirs, theirs / ours, median(once_cached), median(once_cached) / ours)
        rows.append((name, *(f"{figure:.2f}" for figure in figures)))
    show(("tokens 30000", "loader s", "datasets s", "speed", "datasets once cached, s", "speed"), rows)


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["no_copy", "ranks", "varied_keys"]
    for benchmark in (no_copy, ranks, varied_keys, beside_datasets):
        if benchmark.__name__ in chosen:
            benchmark()
