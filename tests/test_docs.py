"""The docs' examples run, and the docs stay true to the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline import open_run
from pipeline.config.settings import Settings
from tests.support import ROOT, record, write_jsonl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", ["docs/formulas.md", "docs/live.md", "docs/recorder.md", "README.md"])
def test_python_examples(cli, page):
    cli("run")
    exec("\n".join(blocks(page, "python")), {})


def test_the_sql_cookbook(cli):
    cli("run")
    for query in blocks("docs/analysis.md", "sql"):
        assert open_run("runs/sample").sql(query).height, query


def test_the_workflow_step(cli):
    Path("admit-step").write_text(blocks("docs/operations.md", "bash")[0])
    Path("train").write_text('#!/bin/sh\necho "training on $1"\n')
    Path("train").chmod(0o755)
    write_jsonl("rollouts/step_1/a.jsonl", [record(0), record(1)])
    write_jsonl("rollouts/step_2/a.jsonl", [record(0, "ERROR")] * 20)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    good, outage = (subprocess.run(["bash", "admit-step", step], env=env, capture_output=True) for step in "12")
    assert (good.returncode, good.stdout, outage.returncode) == (0, b"training on runs/step_1\n", 1)
    assert Path("runs/step_2/report.html").exists()


def test_the_nightly_job(cli):
    Path("nightly").write_text(blocks("docs/operations.md", "bash")[1])
    Path("train.py").write_text(blocks("docs/operations.md", "python")[0])
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    trained = []
    for night, numbers in enumerate([range(36), range(36, 40)]):
        write_jsonl(f"rollouts/{night}.jsonl", [record(number % 2, task=number // 8) for number in numbers])
        printed = subprocess.run(["bash", "nightly"], env=env, capture_output=True, text=True, check=True).stdout
        trained.append(re.findall("training on batch (.*)", printed))
    assert trained == [["0"], ["1"]]
    assert open_run("runs/nightly").manifest["groups"] == 5


def test_every_setting_is_documented():
    keys, page = Settings.dotted_keys(), (ROOT / "docs/settings.md").read_text()
    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    assert [key for key in leaves if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
