"""Somebody else's run may name any code. Looking at the run never imports it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ADMIT, record, write_jsonl

CODE = """\
from pathlib import Path

Path("imported").touch()


def {measure}(record):
    return len(record["messages"])


def centred(batch):
    return batch["shaped_reward"] - batch["shaped_reward"].mean()
"""
SETTINGS = ("measures=[by_file.py:size,by_module:count]", "advantage.estimator=by_module:centred")
# In a process of its own, where no earlier import is cached.
LOOK = """\
import sys
from pipeline import Refused, admit, open_run
from pipeline.cli.main import main
from pipeline.web.viewer.app import make_app
from pipeline.web.viewer.open_runs import OpenRuns

run = open_run("run")
assert run.manifest["status"] == "ready" and run.decisions["size"].to_list() == [2, 2]
assert len(next(run.batches()).to_dicts()) == run.sql("select count(messages) from records").item() == 2
try:
    admit(next(run.batches()).to_dicts(), run.policy)
except Refused as error:
    assert "by_file.py:size" in str(error)
else:
    sys.exit("The stored policy ran.")
for command in (
    ["sql", "run", "from admitted"],
    ["explain", "run", "a", "--messages"],
    ["eval", "run"],
    ["diff", "run", "run"],
    ["report", "run"],
    ["export", "run", "--to", "sft"],
    ["export", "run", "--to", "dpo"],
    ["export", "run", "--to", "batches", "--out", "copy"],
):
    assert main(command) == 0, command
client = make_app(OpenRuns("run")).test_client()
for page in ("/", "/records", "/groups/0"):
    assert client.get(page).status_code == 200, page
"""


@pytest.mark.parametrize("setting", ["output.payload=true", "output.payload=false"])
def test_opening_querying_reporting_viewing_and_exporting_import_nothing(cli, setting):
    Path("by_file.py").write_text(CODE.format(measure="size"))
    Path("by_module.py").write_text(CODE.format(measure="count"))
    turns = {name: [{"role": "user", "content": "Q"}, {"role": "assistant", "content": name}] for name in "ab"}
    write_jsonl("in.jsonl", [record(int(name == "a"), trajectory_id=name, messages=turns[name]) for name in turns])
    subprocess.run([*ADMIT, "run", "input.path=in.jsonl", "output.dir=run", setting, *SETTINGS], check=True)
    Path("imported").unlink()
    looked = subprocess.run([sys.executable, "-c", LOOK], capture_output=True, text=True)
    assert looked.returncode == 0, looked.stderr
    assert not Path("imported").exists()
