"""Every Python block of docs/trainers.md runs, in order, beside the run that a bare `admit run` makes."""

import shlex
from pathlib import Path

import pytest

from pipeline import open_run
from tests.integrations import page
from tests.integrations.tiny import model_for, tokenizer_for
from tests.support import read_jsonl


@pytest.mark.usefixtures("datasets_cache")
def test_the_page_runs(cli):
    for line in page.PAGE.read_text().splitlines():
        if line.startswith("admit "):
            assert cli(*shlex.split(line, comments=True)[1:]).code == 0, line
    tokenizer = tokenizer_for(["yes", "no", "maybe"])
    names = {"model": model_for(tokenizer), "tokenizer": tokenizer}
    for block in page.blocks():
        page.run(block, names)

    admitted = open_run("runs/sample").manifest["decisions"]["admitted"]
    assert names["loss"].isfinite()
    assert len(names["proto"]) == len(names["data"]) == len(names["dataset"]) == admitted
    assert names["sft"].state.global_step == names["grpo"].state.global_step == 2
    assert sum(map(len, names["batches"])) == open_run("runs/live").manifest["decisions"]["admitted"] > 0
    assert [each["termination_reason"] for each in read_jsonl(*Path("rollouts").iterdir())] == ["ENV_DONE"]
