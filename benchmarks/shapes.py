"""`admit run` beside the `polars` and `ledger` scripts, on the same kind of records laid out in other ways."""

import gzip
import json
import random
import shutil
import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.harness import WORK, admit_run, made, peer_run, show, side_by_side, size_of, workload

SAMPLE = Path(__file__).parent.parent / "data/sample/rollouts.jsonl"


def agent_lines():
    for path in sorted(workload("agent", 100_000).iterdir()):
        with path.open("rb") as lines:
            yield from lines


def tables(kind, rows):
    import polars as pl

    read = pl.read_ndjson if kind == "agent" else pl.read_parquet
    return pl.concat(map(read, sorted(workload(kind, rows).iterdir())))


def write_lines(folder, lines, each, opener=open, suffix="jsonl", prefix="part"):
    """Write lines to files of `each` lines."""
    lines = iter(lines)
    number = 0
    while part := list(islice(lines, each)):
        with opener(folder / f"{prefix}-{number:05}.{suffix}", "wb") as file:
            file.writelines(part)
        number += 1


def write_slices(folder, table, each, write, suffix, **options):
    for number, part in enumerate(table.iter_slices(each)):
        getattr(part, write)(folder / f"part-{number:05}.{suffix}", **options)


def megabyte_records():
    for line in islice(agent_lines(), 700):
        record = json.loads(line)
        text = "".join(message["content"] for message in record["messages"])
        record["messages"] = [{"role": "tool", "content": text * (10**6 // len(text))}]
        yield json.dumps(record).encode() + b"\n"


def zstd_open(path, mode):
    from pipeline.sources.files import zstd

    return zstd.open(path, mode)


def as_array(folder, indent=None):
    for number, path in enumerate(sorted(workload("agent", 100_000).iterdir())):
        records = list(map(json.loads, path.read_bytes().splitlines()))
        (folder / f"part-{number}.json").write_text(json.dumps(records, indent=indent))


def with_messages_as_text():
    table = tables("agent", 100_000)
    return table.with_columns(table.select("messages").to_struct("messages").struct.json_encode())


SHAPES = {
    "one huge file": lambda folder: write_lines(folder, agent_lines(), 10**9),
    "20,000 small files": lambda folder: write_lines(folder, agent_lines(), 5),
    "gzip": lambda folder: write_lines(folder, agent_lines(), 12_500, partial(gzip.open, compresslevel=1), "jsonl.gz"),
    "zstd": lambda folder: write_lines(folder, agent_lines(), 12_500, zstd_open, "jsonl.zst"),
    "1 MB records": lambda folder: write_lines(folder, megabyte_records(), 100),
    "groups spread over all files": lambda folder: write_lines(
        folder, random.Random(0).sample(list(agent_lines()), 100_000), 12_500
    ),
    "1% bad lines": lambda folder: write_lines(
        folder, (x if n % 100 else x[:-99] + b"\n" for n, x in enumerate(agent_lines())), 12_500
    ),
    "text not escaped": lambda folder: write_slices(folder, tables("agent", 100_000), 12_500, "write_ndjson", "jsonl"),
    "one huge gzip file": lambda folder: write_lines(
        folder, agent_lines(), 10**9, partial(gzip.open, compresslevel=1), "jsonl.gz"
    ),
    "JSON arrays": as_array,
    "indented JSON arrays": partial(as_array, indent=2),
    "CSV with messages": lambda folder: write_slices(folder, with_messages_as_text(), 12_500, "write_csv", "csv"),
    "files named after steps": lambda folder: write_lines(folder, agent_lines(), 12_500, prefix="step"),
    "Parquet with messages": lambda folder: write_slices(
        folder, tables("agent", 100_000), 12_500, "write_parquet", "parquet"
    ),
    "2,000 small Parquet files": lambda folder: write_slices(
        folder, tables("agent", 100_000), 50, "write_parquet", "parquet"
    ),
    "narrow CSV": lambda folder: write_slices(folder, tables("narrow", 2_000_000), 250_000, "write_csv", "csv"),
    "the sample": lambda folder: folder.joinpath("sample.jsonl").write_text(
        SAMPLE.read_text().replace('"task_id"', '"group_id"')
    ),
}
SHUFFLED = {"shuffled batches, agent": ("agent", 100_000), "shuffled batches, tokens": ("tokens", 200_000)}


def source_of(shape):
    if shape in SHUFFLED:
        return workload(*SHUFFLED[shape])
    # Made in a process of its own, like the workloads.
    maker = [sys.executable, "-m", "benchmarks.shapes", "--make", shape]
    return made("".join(filter(str.isalnum, shape)), lambda folder: subprocess.run([*maker, folder], check=True))


def compare(shape):
    source = source_of(shape)
    ours = admit_run(source, *(["batch.shuffle_seed=1"] if shape in SHUFFLED else []))
    # The script can't read past a bad line, so it gets the clean files. It doesn't shuffle either.
    clean = workload("agent", 100_000) if "bad lines" in shape else source
    commands = {"admit": ours, "polars": peer_run("polars", clean), "ledger": peer_run("ledger", clean)}
    admit, polars, ledger = side_by_side(commands, 1).values()
    speeds = (polars.seconds / admit.seconds, ledger.seconds / admit.seconds)
    figures = (size_of(source) / 1e9, admit.seconds, *speeds, admit.gigabytes, polars.gigabytes)
    return shape, *(f"{figure:.2f}" for figure in figures)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--make"]:
        SHAPES[sys.argv[2]](Path(sys.argv[3]))
    else:
        chosen = [shape for shape in (*SHAPES, *SHUFFLED) if any(word in shape for word in sys.argv[1:] or [""])]
        header = ("input", "GB", "Admit s", "against polars", "against ledger", "Admit GB", "polars GB")
        show(header, map(compare, chosen))
        shutil.rmtree(WORK / "out")
