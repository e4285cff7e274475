"""Worked cases, through the command line."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, decisions, read_jsonl, refusal, write_jsonl


@pytest.mark.parametrize("case", read_jsonl(ROOT / "tests/cases.jsonl"), ids=lambda case: case["name"])
def test_case(cli, case):
    write_jsonl("in.jsonl", case["records"])
    settings = [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in case["settings"].items()]
    result = cli("run", "input.path=in.jsonl", "output.dir=out", *settings)
    assert result.code == case["exit"], result
    if result.code == 2:
        refusal(result)
        assert [path.name for path in Path().iterdir()] == ["in.jsonl"]
    for column, expected in case["expect"].items():
        assert decisions("out")[column].to_list() == pytest.approx(expected, abs=1e-5), column
