import gzip
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from pipeline import Refused, open_run
from pipeline.runs import destination
from pipeline.storage import s3
from tests.importers.support import FIXTURES, mini_trajectory, swe_report, write_json
from tests.integrations.s3_server import forbidding_server, s3_server
from tests.support import SAMPLE, read_jsonl, record, refusal


@pytest.fixture(scope="module")
def bucket():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with s3_server() as (variables, client):
            for name, value in variables.items():
                patch.setenv(name, value)
            s3._store.cache_clear()
            client.put_object(Bucket="bucket", Key="in/a.jsonl", Body=SAMPLE.read_bytes())
            yield client


def keys(bucket, prefix):
    return [
        each["Key"][len(prefix) :]
        for each in bucket.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    ]


def as_table(write):
    table, file = pl.DataFrame(read_jsonl(SAMPLE), infer_schema_length=None), io.BytesIO()
    getattr(table if "parquet" in write else table.select(~pl.selectors.nested()), write)(file)
    return file.getvalue()


FILES = {
    "r [1]=é.jsonl": SAMPLE.read_bytes,
    "r.jsonl.gz": lambda: gzip.compress(SAMPLE.read_bytes()),
    "r [1]=é.parquet": lambda: as_table("write_parquet"),
    "r.csv": lambda: as_table("write_csv"),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_run_in_s3_equals_the_local_one(cli, bucket, tmp_path, name, format):
    folder = f"s3://bucket/{tmp_path.name}"
    (tmp_path / name).write_bytes(content := FILES[name]())
    bucket.put_object(Bucket="bucket", Key=f"{tmp_path.name}/in/{name}", Body=content)
    settings = ("batch.size=7", "batch.shuffle_seed=1", f"output.format={format}")
    result = cli("run", f"input.path={folder}/in/", f"output.dir={folder}/out", *settings)
    assert result.code == cli("run", f"input.path={name}", "output.dir=out", *settings).code == 0, result
    remote, local = open_run(f"{folder}/out"), open_run("out")
    assert remote.decisions.equals(local.decisions)
    assert all(a.records.equals(b.records) for a, b in zip(remote.batches(), local.batches(), strict=True))
    assert remote.sql("from admitted").equals(local.sql("from admitted"))


def test_a_repeat_is_recognised_and_overwriting_is_refused(cli, bucket):
    run = ("run", "input.path=s3://bucket/in/*.jsonl", "output.dir=s3://bucket/once")
    cli(*run)
    before = keys(bucket, "once/")
    assert "already there" in cli(*run).out
    assert "never overwritten" in refusal(cli(*run, "batch.size=1", "output.overwrite=true"))
    assert keys(bucket, "once/") == before
    assert "does not exist" in refusal(cli("run", "input.path=s3://bucket/nothing", "output.dir=out"))


def test_without_its_manifest_there_is_no_run_and_a_rerun_clears_up(cli, bucket, monkeypatch):
    run = ("run", "input.path=s3://bucket/in/a.jsonl", "output.dir=s3://bucket/killed")
    with monkeypatch.context() as killed:
        killed.setattr(destination.RemoteDestination, "commit", lambda *_: None)
        killed.setattr(destination.RemoteDestination, "clear_leftovers", lambda *_: None)
        cli(*run)
    assert len(keys(bucket, "killed/")) == 2
    with pytest.raises(Refused, match="not a run folder"):
        open_run("s3://bucket/killed")
    assert (cli(*run).code, len(keys(bucket, "killed/"))) == (0, 3)


def test_of_two_racing_jobs_one_wins_whole(cli, bucket, monkeypatch):
    run, commit = (
        ("run", "input.path=s3://bucket/in", "output.dir=s3://bucket/race"),
        destination.RemoteDestination.commit,
    )

    def overtaken(self, manifest):
        monkeypatch.setattr(destination.RemoteDestination, "commit", commit)
        cli(*run, "batch.size=1")
        commit(self, manifest)

    monkeypatch.setattr(destination.RemoteDestination, "commit", overtaken)
    assert "finished a run" in refusal(cli(*run))
    assert (len(list(open_run("s3://bucket/race").batches())), len(keys(bucket, "race/"))) == (48, 3)


def test_a_sweep_and_its_questions(cli, bucket):
    cli("sweep", "input.path=s3://bucket/in", "output.dir=s3://bucket/s", "batch.size=8,16")
    assert json.loads(cli("sql", "s3://bucket/s", "select max(batches) n from runs", "--format=json").out) == [{"n": 6}]
    assert cli("report", "s3://bucket/s/0", "--out", "report.html").code == 0
    assert cli("export", "s3://bucket/s/1", "--to=batches", "--out", "winner").code == 0
    assert len(list(open_run("winner").batches())) == 3


@pytest.mark.parametrize("paths", [("s3://absent/in", "out"), ("s3://bucket/in", "s3://absent/out")])
def test_a_wrong_bucket_is_refused(cli, bucket, paths):
    assert ": NoSuchBucket. Check" in refusal(cli("run", f"input.path={paths[0]}", f"output.dir={paths[1]}"))


def test_a_consoles_folders_are_neither_input_nor_foreign(cli, bucket):
    for key in ("made/in/", "made/in/old.jsonl/", "made/in/day/", "made/out/", "made/out/decisions/"):
        bucket.put_object(Bucket="bucket", Key=key, Body=b"")
    bucket.put_object(Bucket="bucket", Key="made/in/day/a.jsonl", Body=SAMPLE.read_bytes())
    assert cli("run", "input.path=s3://bucket/made/in", "output.dir=s3://bucket/made/out").code == 0
    stored = open_run("s3://bucket/made/out").manifest
    assert ([file["source"] for file in stored["inputs"]], stored["passed_over"]) == (["day/a.jsonl"], {})


@pytest.mark.parametrize("name", ["r [1]=é.jsonl", "r [1]=é.parquet"])
def test_a_key_with_two_slashes_is_read(cli, bucket, tmp_path, name):
    bucket.put_object(Bucket="bucket", Key=f"{tmp_path.name}/in/a é//{name}", Body=FILES[name]())
    assert cli("run", f"input.path=s3://bucket/{tmp_path.name}/in", "output.dir=out").code == 0
    run = open_run("out")
    assert run.manifest["records"] == len(read_jsonl(SAMPLE))
    assert sum(len(batch.records) for batch in run.batches()) == run.manifest["decisions"]["admitted"]


@pytest.mark.parametrize("paths", [("s3://bucket/in", "out"), ("s3://bucket/in/a.jsonl", "out"), (SAMPLE, "s3://b/o")])
def test_a_403_is_a_refusal(cli, bucket, monkeypatch, paths):
    monkeypatch.setattr(s3, "_store", s3._store.__wrapped__)
    with forbidding_server() as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert "403 Forbidden" in refusal(cli("run", f"input.path={paths[0]}", f"output.dir={paths[1]}"))


def test_a_manifest_that_was_stored_though_the_reply_was_lost(cli, bucket, monkeypatch):
    put = s3.S3Store.put

    def put_and_retry(store, *arguments, **options):
        put(store, *arguments, **options)
        put(store, *arguments, **options)

    monkeypatch.setattr(s3.S3Store, "put", put_and_retry)
    assert cli("run", "input.path=s3://bucket/in", "output.dir=s3://bucket/lost").code == 0
    assert (len(list(open_run("s3://bucket/lost").batches())), len(keys(bucket, "lost/"))) == (1, 3)


@pytest.fixture
def nightly(cli, bucket, tmp_path):
    """A series in S3 whose input is one object, to which `add` appends a group."""
    folder = f"s3://bucket/{tmp_path.name}"
    content = []

    def add(task, reason="ENV_DONE", count=2):
        records = (record(n % 2, reason, task, trajectory_id=f"{task}{n}") for n in range(count))
        content.extend(json.dumps(each) + "\n" for each in records)
        put(content)

    def put(lines):
        bucket.put_object(Bucket="bucket", Key=f"{tmp_path.name}/in/a.jsonl", Body="".join(lines).encode())

    def call(*settings):
        return cli("run", f"input.path={folder}/in", f"output.dir={folder}/s", "output.incremental=true", *settings)

    def batches():
        return [batch.records["trajectory_id"].to_list() for batch in open_run(f"{folder}/s").batches()]

    def objects():
        return keys(bucket, f"{tmp_path.name}/s/")

    return SimpleNamespace(add=add, put=put, content=content, call=call, batches=batches, objects=objects)


@pytest.mark.parametrize("payload", ["true", "false"])
def test_a_series_over_an_object_that_grows(nightly, payload):
    settings = ("groups.size=2", f"output.payload={payload}")
    assert nightly.call(*settings).code == 4
    nightly.add("a")
    nightly.add("b", count=1)
    assert nightly.call(*settings).code == 0
    nightly.add("b")
    assert [nightly.call(*settings).code for _ in range(2)] == [0, 4]
    assert nightly.batches() == [["a0", "a1"], ["b0", "b1"]]
    nightly.put([nightly.content[0].replace("a0", "z0"), *nightly.content[1:], "\n"])
    assert "a.jsonl has changed" in refusal(nightly.call(*settings))


def test_a_tripped_run_of_a_series_is_replaced(nightly):
    nightly.add("a")
    nightly.add("down", "ERROR", 30)
    assert nightly.call().code == nightly.call().code == 3
    assert nightly.call("failure_limit.window=null").code == 0
    assert nightly.batches() == [["a0", "a1"]]
    assert len(nightly.objects()) == 5


@pytest.mark.parametrize("after_a_trip", [False, True])
def test_a_call_that_is_overtaken_starts_over(nightly, monkeypatch, after_a_trip):
    nightly.add("a")
    if after_a_trip:
        nightly.add("down", "ERROR", 1)
        assert nightly.call("failure_limit.max_failures=0").code == 3
    commit = destination.RemoteDestination.commit

    def overtaken(self, *arguments, **options):
        monkeypatch.setattr(destination.RemoteDestination, "commit", commit)
        assert nightly.call().code == 0
        nightly.add("b")
        commit(self, *arguments, **options)

    monkeypatch.setattr(destination.RemoteDestination, "commit", overtaken)
    assert nightly.call().code == 0
    assert nightly.batches() == [["a0", "a1"], ["b0", "b1"]]
    assert len(nightly.objects()) == 10


def test_a_killed_call_of_a_series_leaves_nothing_behind(nightly, monkeypatch):
    nightly.add("a")
    nightly.call()
    nightly.add("b")
    with monkeypatch.context() as killed:
        killed.setattr(destination.RemoteDestination, "commit", lambda *_, **__: None)
        killed.setattr(destination.RemoteDestination, "clear_leftovers", lambda *_: None)
        nightly.call()
    assert nightly.batches() == [["a0", "a1"]]
    assert nightly.call().code == 0
    assert (nightly.batches(), len(nightly.objects())) == ([["a0", "a1"], ["b0", "b1"]], 10)


@pytest.mark.parametrize("tool", ["harbor", "terminal_bench", "inspect", "verifiers", "verl", "mini_swe_agent"])
def test_a_tool_s_files_in_s3_give_the_same_records_and_ids(cli, bucket, tool):
    if tool == "mini_swe_agent":
        mini_trajectory("a", folder="in")
        swe_report("a", True, "in/logs")
    else:
        shutil.copytree(FIXTURES / tool, "in")
    write_json("in/job/sort__dead/config.json", {"task": {"path": "sort"}, "trial_name": "sort__dead"})
    for path in filter(Path.is_file, Path("in").rglob("*")):
        bucket.put_object(Bucket="bucket", Key=f"{tool}/{path}", Body=path.read_bytes())
    result = cli("run", f"input.path=s3://bucket/{tool}/in", "output.dir=remote")
    assert result.code == cli("run", "input.path=in", "output.dir=local").code == 0, result
    assert open_run("remote").decisions.equals(open_run("local").decisions)
