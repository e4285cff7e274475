"""Write the synthetic benchmark inputs: `workloads.py KIND ROWS FOLDER [SEED]`.

agent   JSON Lines with chat messages, about 8 KB a trajectory
tokens  Parquet with token ids and log-probabilities, about 1,000 tokens a trajectory
narrow  Parquet with the deciding columns only

`tokens-jsonl` and `narrow-jsonl` are the same records as JSON Lines.

Groups have eight trajectories and arrive interleaved, as from asynchronous workers.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

GROUP_SIZE = 8
IN_FLIGHT = 2048
FILES = 8
REASONS = {
    "ENV_DONE": 0.80,
    "TRUNCATION": 0.05,
    "LIMIT_REACHED": 0.02,
    "MAX_STEPS": 0.02,
    "TIMEOUT": 0.04,
    "ERROR": 0.03,
    "SANDBOX_CRASH": 0.01,
    "STALE": 0.02,
    "CANCELLED": 0.01,
}


def headers(rows: int, rng: np.random.Generator) -> pl.DataFrame:
    """The deciding fields of all the records, in arrival order."""
    slot = np.argsort(np.arange(rows) + rng.uniform(0, IN_FLIGHT, rows))
    group = slot // GROUP_SIZE
    skill = rng.beta(0.7, 0.7, group.max() + 1)[group]
    reason = rng.choice(len(REASONS), rows, p=list(REASONS.values()))
    frame = pl.DataFrame(
        {
            "slot": slot,
            "group": group,
            "termination_reason": pl.Series(list(REASONS)).gather(reason),
            "reward": (rng.random(rows) < skill).astype(float),
            "graded": rng.random(rows) > np.where(reason == 0, 0.01, 0.6),
            "output_tokens": rng.lognormal(6.6, 0.8, rows).clip(16, 16384).astype(np.int64),
        }
    )
    return frame.select(
        trajectory_id=pl.format("traj_{}", pl.col("slot").hash(1)),
        group_id=pl.format("grp_{}", pl.col("group").hash(2)),
        task_id=pl.format("task_{}", pl.col("group") % 5000),
        termination_reason="termination_reason",
        reward=pl.when("graded").then("reward"),
        output_tokens="output_tokens",
    )


def write_agent(part: pl.DataFrame, path: Path, rng: np.random.Generator) -> None:
    """Write records with conversations whose length goes with `output_tokens`."""
    letters = np.array(list("etaoinshrdlucmfw"))
    words = ["".join(rng.choice(letters, n)) for n in rng.integers(2, 10, 5000)]
    words[20:26] = ["\n", '"quoted"', "{x: 1}", "naïve", "path\\to", "\n\n"]
    text = " ".join(words[i % 5000] for i in rng.zipf(1.2, 3_000_000))
    with path.open("w") as out:
        for row in part.iter_rows(named=True):
            turns = 2 * int(rng.integers(2, 9))
            size = row["output_tokens"] * 7 // turns
            row["messages"] = [
                {"role": "assistant" if turn % 2 else "user", "content": text[at : at + size]}
                for turn, at in enumerate(rng.integers(0, len(text) - size, turns))
            ]
            out.write(json.dumps(row) + "\n")


def write_tokens(part: pl.DataFrame, path: Path, rng: np.random.Generator) -> None:
    """Write records with `output_tokens` ids and log-probabilities."""
    offsets = np.concatenate([[0], part["output_tokens"].to_numpy().cumsum()])
    ids = (rng.zipf(1.2, offsets[-1]) % 150_000).astype(np.int32)
    logprobs = -rng.exponential(0.5, offsets[-1]).astype(np.float32)
    table = part.with_columns(
        token_ids=pl.Series(pa.LargeListArray.from_arrays(offsets, ids)),
        logprobs=pl.Series(pa.LargeListArray.from_arrays(offsets, logprobs)),
    )
    write_table(table, path, row_group_size=4096)


def write_narrow(part: pl.DataFrame, path: Path, _: np.random.Generator) -> None:
    """Write records with no payload."""
    write_table(part, path)


def write_table(table: pl.DataFrame, path: Path, row_group_size: int | None = None) -> None:
    """In the format that the path's extension names."""
    if path.suffix == ".jsonl":
        table.write_ndjson(path)
    else:
        table.write_parquet(path, row_group_size=row_group_size)


KINDS = {
    "agent": (write_agent, "jsonl"),
    "tokens": (write_tokens, "parquet"),
    "tokens-jsonl": (write_tokens, "jsonl"),
    "narrow": (write_narrow, "parquet"),
    "narrow-jsonl": (write_narrow, "jsonl"),
}


def main(kind: str, rows: str, folder: str, seed: str = "0") -> None:
    """Write one workload's files."""
    write, extension = KINDS[kind]
    rng = np.random.default_rng(int(seed))
    Path(folder).mkdir(parents=True, exist_ok=True)
    frame = headers(int(rows), rng)
    for index, part in enumerate(frame.iter_slices(math.ceil(frame.height / FILES))):
        write(part, Path(folder) / f"part-{index}.{extension}", rng)


if __name__ == "__main__":
    main(*sys.argv[1:])
