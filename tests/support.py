"""Small builders and readers that the tests share."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import polars as pl

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("ADMIT_SHARED", ROOT.parent / "shared"))
SAMPLE = ROOT / "data/sample/rollouts.jsonl"
ADMIT = [sys.executable, "-m", "pipeline"]


class Result(NamedTuple):
    code: int
    out: str
    err: str


def record(reward=1.0, reason="ENV_DONE", task="q", **fields):
    return {"task_id": task, "termination_reason": reason, "reward": reward, **fields}


def write_jsonl(path, records):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def manifest(run):
    return json.loads(Path(run, "manifest.json").read_text())


def decisions(run):
    return pl.concat(pl.read_parquet(path, glob=False) for path in sorted(Path(run, "decisions").iterdir()))


def admitted(run):
    files = sorted(Path(run, "admitted").iterdir())
    read = read_jsonl if files[0].suffix == ".jsonl" else lambda path: pl.read_parquet(path, glob=False).to_dicts()
    return [each for path in files for each in read(path)]


def refusal(result):
    """The message of a refused command, which is one line and all that it printed."""
    assert (result.code, result.out) == (2, ""), result
    assert result.err.count("\n") == 1, result.err
    return result.err
