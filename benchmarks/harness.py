"""Timing whole processes side by side, and the inputs that they are timed on."""

import compileall
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pipeline
from pipeline.cli.terminal import table

WORK = Path(os.environ.get("ADMIT_BENCH_DIR", ".bench")).absolute()
ADMIT = [str(Path(sys.executable).with_name("admit"))]
# What the peers do.
PEER_SETTINGS = ["train_on_truncation=true", "train_on_zero_advantage=false"]


class Timing(NamedTuple):
    """A command's wall time and peak memory."""

    seconds: float
    gigabytes: float


def _resident(pid):
    """Bytes in memory of a process and all that it started. Needs Linux's /proc."""
    with suppress(OSError):
        children = [
            child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
        ]
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(map(_resident, children))
    return 0


def timed(command, **options):
    """Wall time, and peak memory with worker processes included."""
    peak = 0
    over = threading.Event()

    def sample_memory():
        nonlocal peak
        while not over.wait(0.1):
            peak = max(peak, _resident(process.pid))

    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    threading.Thread(target=sample_memory).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    over.set()
    if status:
        raise SystemExit(f"Failed: {command}")
    return Timing(seconds, max(peak, usage.ru_maxrss * 1024) / 1e9)


def _warm(command):
    """Read the inputs that a command names, so that every contender finds them in the file cache."""
    folders = (Path(str(argument).removeprefix("input.path=")) for argument in command)
    for path in (path for folder in folders if folder.parent == WORK for path in folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def side_by_side(commands, repeats):
    """Each command's median, over interleaved runs. A command is a function of its fresh output folder."""
    # As installing it would. Otherwise, where Python may not write bytecode, each run compiles Admit again.
    compileall.compile_dir(Path(pipeline.__file__).parent, quiet=1)
    timings = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            out = output_of(name)
            shutil.rmtree(out, ignore_errors=True)
            os.sync()
            _warm(command(out))
            timings[name].append(timed(command(out)))
    return {name: Timing(*map(median, zip(*found, strict=True))) for name, found in timings.items()}


def output_of(name):
    """The folder to which the command of this name last wrote."""
    return WORK / "out" / name


def admit_run(source, *settings):
    """The command by which Admit does what the peers do."""
    return lambda out: [*ADMIT, "run", f"input.path={source}", f"output.dir={out}", *PEER_SETTINGS, *settings]


def peer_run(peer, source, *options):
    """A peer's command. `options` are its output format and its measures."""
    return lambda out: [sys.executable, "-m", "benchmarks.peers", peer, source, out, *options]


def made(name, make):
    """An input folder, made once."""
    folder = WORK / name
    if not folder.exists():
        aside = WORK / f"{name}.tmp"
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir(parents=True)
        make(aside)
        aside.rename(folder)
    return folder


def workload(kind, rows):
    """A workload's folder. It is made in a process of its own: a child's peak memory starts from its parent's."""
    command = [sys.executable, "-m", "benchmarks.workloads", kind, str(rows)]
    return made(f"{kind}-{rows}", lambda folder: subprocess.run([*command, folder], check=True))


def size_of(folder):
    """The bytes of the files in a folder."""
    return sum(path.stat().st_size for path in Path(folder).iterdir() if path.is_file())


def show(header, rows):
    """Print a table."""
    print("\n".join(table(header, rows)), end="\n\n", flush=True)
