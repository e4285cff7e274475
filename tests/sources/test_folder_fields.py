"""Fields that come from a file's path, and that where records lie changes no decision."""

import gzip
import os
import shutil
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline import open_run
from pipeline.sources import tables
from pipeline.sources.folder_fields import fields_in
from tests.support import admitted, decisions, record, write_jsonl


def write(path, records):
    """In the format that the path's extension names."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pl.DataFrame(records).write_parquet(path)
    elif path.suffix == ".csv":
        pl.DataFrame(records).write_csv(path)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(write_jsonl(path, records).read_bytes()))
    else:
        write_jsonl(path, records)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("step=007/lang=en/a.jsonl", {"step": 7, "lang": "en"}),
        ("global_step_12/a.jsonl", {"step": 12}),
        ("step=1/step-2.jsonl.gz", {"step": 2}),
        ("task_id=7/seed=7/id=007/lr=0.5/v=3.10/a", {"task_id": "7", "seed": 7, "id": "007", "lr": 0.5, "v": "3.10"}),
        ("model=org%2Fname/greedy=true/a", {"model": "org/name", "greedy": True}),
        ("batch_id=3/a", {"input_batch_id": 3}),
        ("step=__HIVE_DEFAULT_PARTITION__/=3/x=/misstep_3/step_3_old/lang=en.jsonl", {}),
    ],
)
def test_what_a_path_gives(path, fields):
    *folders, name = path.split("/")
    assert fields_in(folders, name) == fields


@pytest.mark.parametrize("extension", ["jsonl", "jsonl.gz", "parquet", "csv"])
@pytest.mark.parametrize("payload", ["true", "false"])
def test_only_records_that_lack_a_field_gain_it(cli, extension, payload):
    write(f"in/lang=en/step=1/a.{extension}", [record(0), record(1)])
    write(f"in/lang=en/step=2/a.{extension}", [record(0, step=None), record(1, step=9)])
    write(f"in/lang=fr/step=3/a.{extension}", [record(0, step=8, lang="de")])
    cli("run", "input.path=in", "output.dir=out", "input.keep=[lang]", f"output.payload={payload}")
    right = [(1, "en"), (1, "en"), (2, "en"), (9, "en"), (8, "de")]
    assert decisions("out").select("step", "lang").rows() == right
    handed_over = [each for batch in open_run("out").batches() for each in batch.to_dicts()]
    assert [(each["step"], each["lang"]) for each in handed_over] == right
    if payload == "true":
        assert [(each["step"], each["lang"]) for each in admitted("out")] == right


def test_many_small_parquet_files_keep_their_own_fields(cli, monkeypatch):
    monkeypatch.setattr(tables, "_MANY_FILES", 2)
    for name in ("step=1/a", "step=1/b", "step=2/a"):
        write(f"in/{name}.parquet", [record(0), record(1)])
    cli("run", "input.path=in", "output.dir=out")
    assert decisions("out")["step"].to_list() == [each["step"] for each in admitted("out")] == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("path", "steps"),
    [
        ("env=x/step=1", [1]),
        ("env=x/step=1/*.jsonl", [1]),
        ("env=x/step=1/a.jsonl", [None]),
        ("[env=x/step=1/a.jsonl,env=x/step=2/a.jsonl]", [1, 2]),
        ("[env=x/step=1,env=x/step=2]", [1, 2]),
    ],
)
def test_folders_above_the_input_give_nothing(cli, path, steps):
    for step in (1, 2):
        write(f"env=x/step={step}/a.jsonl", [record()])
    cli("run", f"input.path={path}", "output.dir=out")
    assert decisions("out")["step"].to_list() == steps
    assert "env" not in admitted("out")[0]


def test_path_fields_outranks_a_folder(cli):
    write("in/step=1/round5.jsonl", [record()])
    cli("run", "input.path=in", "output.dir=out", r"input.path_fields=round(?P<step>\d+)")
    assert decisions("out")["step"].to_list() == [admitted("out")[0]["step"]] == [5]


def test_a_renamed_folder_is_other_input(cli):
    write("step=1/a.jsonl", [record()])
    cli("run", "input.path=step=1", "output.dir=out")
    os.rename("step=1", "step=2")
    assert cli("run", "input.path=step=2", "output.dir=out").code == 2


ROLLOUTS = st.lists(
    st.builds(
        record,
        reward=st.sampled_from([0.0, 0.5, 1.0]),
        reason=st.sampled_from(["ENV_DONE", "ENV_DONE", "TRUNCATION", "STALE"]),
        task=st.sampled_from("pq"),
        step=st.sampled_from([1, 2, 10]),
        environment=st.sampled_from(["math", "web"]),
    ),
    min_size=4,
    max_size=16,
)
STEP_NAMES = st.sampled_from(["step={}/part", "step_{}/part", "global_step_{}", "step-{}"])
EXTENSIONS = st.sampled_from(["jsonl", "jsonl.gz", "parquet", "csv"])


def outcome(cli, path):
    result = cli(
        "run", f"input.path={path}", "output.dir=out", "output.overwrite=true", "train_on_zero_advantage=false"
    )
    assert result.code in (0, 4), result
    columns = ["trajectory_id", "step", "environment", "decision", "training_reward", pl.col("advantage").round(9)]
    return decisions("out").select(columns).sort("trajectory_id").rows()


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ROLLOUTS, st.data())
def test_moving_linking_or_partitioning_changes_no_decision(cli, rollouts, data):
    for folder in ("in", "moved"):
        shutil.rmtree(folder, ignore_errors=True)
    rollouts = [each | {"trajectory_id": f"r{number}"} for number, each in enumerate(rollouts)]
    right = outcome(cli, write_jsonl("flat.jsonl", rollouts))

    for (environment, step), part in pl.DataFrame(rollouts).partition_by("environment", "step", as_dict=True).items():
        name = f"{data.draw(STEP_NAMES).format(step)}.{data.draw(EXTENSIONS)}"
        write(f"in/environment={environment}/{name}", part.drop("environment", "step").to_dicts())
    assert outcome(cli, "in") == right

    files = sorted(path for path in Path("in").rglob("*.*"))
    linked, hard_linked, unfinished = (data.draw(st.sampled_from(files)) for _ in range(3))
    os.symlink(linked.parent.relative_to("in"), "in/a-latest")
    os.symlink(linked.relative_to("in"), f"in/newest-{linked.name}")
    os.symlink("..", linked.parent / "up")
    os.link(hard_linked, f"in/backup-{hard_linked.name}")
    Path("in/_temporary").mkdir()
    shutil.copy(unfinished, "in/_temporary")
    os.rename("in", "moved")
    assert outcome(cli, "moved") == right


def test_a_column_that_cannot_hold_its_folders_value_becomes_text(cli):
    write("in/day=2026-01-02/a.parquet", [record(day=date(2026, 1, 1)), record(day=None)])
    cli("run", "input.path=in", "output.dir=out")
    assert [each["day"] for each in admitted("out")] == ["2026-01-01", "2026-01-02"]


@pytest.mark.parametrize("payload", ["true", "false"])
def test_folders_whose_values_python_takes_for_equal_each_give_their_own(cli, payload):
    for number, value in enumerate(["0", "0.0", "false"]):
        write(f"in/noise={value}/a.jsonl", [record(0, task=str(number)), record(1, task=str(number))])
    cli("run", "input.path=in", "output.dir=out", f"output.payload={payload}")
    handed_over = [each for batch in open_run("out").batches() for each in batch.to_dicts()]
    assert {each["task_id"]: repr(each["noise"]) for each in handed_over} == {"0": "0", "1": "0.0", "2": "False"}
