"""Every Python block of docs/trainers.md runs, in order, beside the run that a bare `admit run` makes."""

import shlex

import pytest

from pipeline import open_run
from tests.integrations import page
from tests.integrations.tiny import model_for, tokenizer_for, weights


@pytest.mark.usefixtures("datasets_cache")
def test_the_page_runs(cli):
    for line in page.PAGE.read_text().splitlines():
        if line.startswith("admit "):
            assert cli(*shlex.split(line, comments=True)[1:]).code == 0, line
    # Enough words for the sample's token ids.
    tokenizer = tokenizer_for(["yes", "no", *map(str, range(4096))])
    names = {"model": model_for(tokenizer), "tokenizer": tokenizer}
    for block in page.blocks():
        page.run(block, names)

    admitted = open_run("runs/sample").manifest["decisions"]["admitted"]
    sequences = sum(len(each.get("sequences", [each])) for each in names["batch"].to_dicts())
    assert len(names["data"]) == sequences > len(names["dataset"]) == admitted
    assert weights(names["model"]).isfinite().all()
    assert names["sft"].state.global_step == 2
    assert sum(map(len, names["batches"])) == open_run("runs/live").manifest["decisions"]["admitted"] > 0
