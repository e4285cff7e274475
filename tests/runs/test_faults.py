"""After any fault the folder is the old run or the new one, whole, and a rerun succeeds and clears up."""

import gzip
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest

from pipeline import storage
from pipeline.cli.main import main
from pipeline.runs import writing
from pipeline.runs.folder import open_folder
from pipeline.storage import atomic
from tests.support import ADMIT, admitted, decisions, manifest, record, refusal, write_jsonl

RUN = ("run", "input.path=in.jsonl", "output.dir=out", "output.overwrite=true")
RECORDS = [record(n % 2, task=n // 8, text=random.Random(n).randbytes(500).hex()) for n in range(1000)]


@pytest.fixture(autouse=True)
def rollouts(cli):
    write_jsonl("in.jsonl", RECORDS)


def batch_size_of_whole_run():
    size = manifest("out")["config"]["batch"]["size"]
    assert open_folder("out").is_whole()
    assert [each["batch_id"] for each in admitted("out")] == decisions("out")["batch_id"].to_list()
    assert decisions("out")["batch_id"].max() == 124 // size
    return size


def assert_a_rerun_clears_up(cli):
    assert cli(*RUN, "batch.size=7").code == 0
    assert (batch_size_of_whole_run(), sorted(os.listdir())) == (7, ["in.jsonl", "out"])


def wait_for(path):
    deadline = time.monotonic() + 60
    while not os.path.exists(path):
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def test_kill_9_at_100_random_moments(cli):
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    # With the imports done, the moments fall on the job and not on its start-up.
    context.set_forkserver_preload(["pipeline.runs.writing", "pipeline.cli.hydra.app", "pipeline.cli.commands.run"])
    seen, window, old = set(), 0.05, None
    for trial in range(100):
        if trial % 4 == 0:
            shutil.rmtree("out", ignore_errors=True)
            old = None
        if os.path.exists(".out.admit/scratch"):
            os.rename(".out.admit/scratch", f".out.admit/left-{trial}")
        job = context.Process(target=main, args=([*RUN, f"batch.size={trial + 1}"],))
        job.start()
        while job.is_alive() and not os.path.exists(".out.admit/scratch"):
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, window))
        job.kill()
        job.join()
        now = batch_size_of_whole_run() if os.path.exists("out") else None
        assert now in (old, trial + 1)
        seen.add((old is None, now == old))
        # The window follows the job's length on this machine, so that kills land on both sides of the swap.
        window, old = window * (1.08 if now == old else 0.85), now
    assert len(seen) == 4
    assert_a_rerun_clears_up(cli)


def test_without_an_atomic_swap_a_kill_between_two_renames_is_undone(cli, monkeypatch):
    monkeypatch.setattr(atomic, "_exchange", lambda one, other: False)
    cli(*RUN)
    os.renames("out", ".out.admit/old")
    assert "other settings" in refusal(cli(*RUN[:-1], "batch.size=2"))
    assert batch_size_of_whole_run() == 64
    assert_a_rerun_clears_up(cli)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_job_cleanly(cli, number):
    cli(*RUN)
    job = subprocess.Popen(
        [*ADMIT, *RUN, "batch.size=2"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_for(".out.admit/scratch")
    job.send_signal(number)
    assert job.communicate()[1].startswith(f"admit: Stopped by {number.name}.")
    assert (job.returncode, batch_size_of_whole_run(), os.path.exists(".out.admit")) == (128 + number, 64, False)
    assert_a_rerun_clears_up(cli)


@pytest.mark.parametrize(
    ("source", "format", "room"),
    [
        ("jsonl", "jsonl", 2000),
        ("jsonl", "jsonl", 99_999),
        ("jsonl", "parquet", 99_999),
        ("parquet", "parquet", 99_999),
    ],
)
def test_a_full_disk(cli, tmp_path_factory, source, format, room):
    cli(*RUN)
    pl.DataFrame(RECORDS).write_parquet(table := tmp_path_factory.mktemp("in") / "in.parquet")
    job = subprocess.run(
        [
            *ADMIT,
            *RUN,
            "batch.size=2",
            f"output.format={format}",
            *([f"input.path={table}"] if source == "parquet" else []),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (job.returncode, job.stderr.count("\n"), batch_size_of_whole_run()) == (1, 1, 64), job.stderr
    assert "disk is full" in job.stderr
    assert_a_rerun_clears_up(cli)


@pytest.mark.parametrize(("sizes", "codes"), [((1, 1, 1), [0, 0, 0]), ((1, 2, 3), [0, 2, 2])])
def test_jobs_into_one_folder_take_turns(cli, sizes, codes):
    jobs = [subprocess.Popen([*ADMIT, *RUN[:-1], f"batch.size={size}"], stdout=subprocess.DEVNULL) for size in sizes]
    results = [job.wait() for job in jobs]
    assert (sorted(results), batch_size_of_whole_run()) == (codes, sizes[results.index(0)])
    assert_a_rerun_clears_up(cli)


CHANGES = {
    "grew": lambda: write_jsonl("in.jsonl", RECORDS * 2),
    "shrank": lambda: os.truncate("in.jsonl", 5000),
    "was replaced": lambda: write_jsonl("new", RECORDS[::-1]).replace("in.jsonl"),
    "was removed": lambda: os.unlink("in.jsonl"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_input_that_changes_between_the_passes(cli, monkeypatch, change):
    cli(*RUN)
    decide = writing.decide
    with monkeypatch.context() as patch:
        patch.setattr(writing, "decide", lambda *arguments: (CHANGES[change](), decide(*arguments))[1])
        assert f"in.jsonl {change} during the run" in refusal(cli(*RUN, "batch.size=2"))
    assert batch_size_of_whole_run() == 64
    write_jsonl("in.jsonl", RECORDS)
    assert_a_rerun_clears_up(cli)


def test_an_input_that_shrinks_while_it_is_mapped(cli, monkeypatch):
    write_all = storage.write_all
    monkeypatch.setattr(storage, "write_all", lambda *arguments: (CHANGES["shrank"](), write_all(*arguments)))
    assert "in.jsonl shrank during the run" in refusal(cli(*RUN))
    assert os.listdir() == ["in.jsonl"]


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl.gz"])
@pytest.mark.parametrize("fault", ["cut", "hole"])
def test_a_cut_off_or_damaged_file(cli, name, fault):
    cli(*RUN)
    pl.DataFrame(RECORDS).write_parquet(name) if "parquet" in name else Path(name).write_bytes(
        gzip.compress(Path("in.jsonl").read_bytes())
    )
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[:-99] if fault == "cut" else whole[:900] + bytes(400_000) + whole[400_900:])
    assert f"{name} is cut off" in refusal(cli(*RUN, f"input.path={name}"))
    assert batch_size_of_whole_run() == 64
    os.unlink(name)
    assert_a_rerun_clears_up(cli)


def run_capped(path, memory):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return subprocess.run(
        [*ADMIT, "run", f"input.path={path}", "output.dir=out", "workers=1"],
        preexec_fn=cap,
        capture_output=True,
        env=os.environ | {"POLARS_MAX_THREADS": "2", "RUST_BACKTRACE": "0"},
        timeout=60,
    )


@pytest.mark.parametrize(
    ("name", "opening"), [("a.jsonl.gz", b'{"a": "'), ("a.json.gz", b'[{"a": "'), ("a.csv.gz", b"reward\n")]
)
def test_an_endless_record_is_refused_under_a_cap_on_memory_and_time(name, opening):
    Path(name).write_bytes(gzip.compress(opening) + gzip.compress(b"x" * (16 << 20)) * 400)
    job = run_capped(name, 2 << 30)
    assert (job.returncode, b"more than 256 MiB" in job.stderr) == (2, True), job.stderr


def test_reading_reserves_little_more_memory_than_the_deciding_fields_take():
    write_jsonl("ids.jsonl", (record(n % 2, task=n // 8, trajectory_id=f"{n:01000}") for n in range(80_000)))
    job = run_capped("ids.jsonl", 1 << 30)
    assert job.returncode == 0, job.stderr
    assert manifest("out")["decisions"] == {"admitted": 80_000}
