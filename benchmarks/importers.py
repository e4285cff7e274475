"""Time a whole `admit run` on each tool's files, at a usual size and at ten times that.

    python -m benchmarks.importers [--repeats 3] [NAME ...]

The inputs are the test fixtures, lengthened and repeated. With inspect-ai installed, its own reader is timed too.
"""

import argparse
import json
import random
import resource
import runpy
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

from pipeline.cli.terminal import show, table

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

ROOT = Path(__file__).parent.parent
# Loaded by path, since some installed packages bring a top-level `tests` of their own.
support = SimpleNamespace(
    **runpy.run_path(ROOT / "tests/support.py") | runpy.run_path(ROOT / "tests/importers/support.py")
)
FIXTURES = support.FIXTURES
WORK = ROOT / ".bench/importers"
GROUP = 8
WORDS = [f"word{number}" for number in range(5000)]
INSPECT_READER = """
import sys, time
from inspect_ai.log import read_eval_log
started = time.perf_counter()
assert len(read_eval_log(sys.argv[1]).samples) == int(sys.argv[2])
print(time.perf_counter() - started)
"""


def prose(number):
    """About 2 KB of text, different for each record."""
    return " ".join(random.Random(number).choices(WORDS, k=230))


def lengthened(value, short, number):
    """A copy in which every string that equals `short` is prose."""
    return json.loads(json.dumps(value).replace(json.dumps(short), json.dumps(prose(number))))


def write_verifiers(folder, count):
    shutil.copytree(FIXTURES / "verifiers/single", folder)
    first = support.read_jsonl(folder / "results.jsonl")[0]
    support.write_jsonl(
        folder / "results.jsonl", (lengthened(first, "4", n) | {"example_id": n // GROUP} for n in range(count))
    )


def write_traces(folder, count):
    first = support.read_jsonl(FIXTURES / "traces/traces.jsonl")[0]
    first["traces"][0]["nodes"][-1] |= {"token_ids": [*range(500)], "mask": [True] * 500, "logprobs": [-0.1234] * 500}

    def episode(number):
        made = lengthened(first, "4", number) | {"group": {"id": str(number // GROUP)}}
        made["traces"][0]["id"] = str(number)
        return made

    support.write_jsonl(folder / "traces.jsonl", map(episode, range(count)))


def write_harbor(folder, count):
    trial, steps = (
        support.read_json(FIXTURES / "harbor/job/passed" / name) for name in ("result.json", "agent/trajectory.json")
    )
    steps["steps"] *= 5
    for number in range(count):
        names = {"id": str(number), "trial_name": f"trial-{number}", "task_name": f"task-{number // GROUP}"}
        support.write_json(folder / f"trial-{number}/result.json", trial | names)
        support.write_json(folder / f"trial-{number}/config.json", trial["config"])
        support.write_json(folder / f"trial-{number}/agent/trajectory.json", lengthened(steps, "Done.", number))


def write_terminal_bench(folder, count):
    run = FIXTURES / "terminal_bench/run"
    first = support.read_json(run / "results.json")["results"][0]
    trials = [first | {"id": str(n), "trial_name": f"trial-{n}", "task_id": f"task-{n // GROUP}"} for n in range(count)]
    for number, trial in enumerate(trials):
        place = folder / trial["task_id"] / trial["trial_name"]
        support.write_json(place / "results.json", trial)
        messages = [{"role": role, "content": prose(number)} for role in ("user", "assistant") * 2]
        support.write_json(place / "agent-logs/episode-0/debug.json", {"messages": messages})
    support.write_json(folder / "results.json", {"results": trials})
    shutil.copy(run / "run_metadata.json", folder)


def inspect_log(count):
    log = support.read_json(FIXTURES / "inspect/sums.json")
    first = log.pop("samples")[0]
    places = ({"id": n // GROUP, "epoch": n % GROUP + 1, "uuid": str(n)} for n in range(count))
    return log, (lengthened(first, "Add two and two.", n) | place for n, place in enumerate(places))


def write_inspect_json(folder, count):
    log, samples = inspect_log(count)
    support.write_json(folder / "log.json", log | {"samples": list(samples)})


def write_inspect_eval(folder, count):
    log, samples = inspect_log(count)
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "log.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        for sample in samples:
            text = json.dumps(sample, separators=(",", ":"))
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", text)
        archive.writestr("header.json", json.dumps(log))


def write_tau2(folder, count):
    simulations = [lengthened(support.simulation(str(n), task=str(n // GROUP)), "Restart it.", n) for n in range(count)]
    simulations = [each | {"messages": each["messages"] * 8} for each in simulations]
    support.write_json(folder / "results.json", support.tau2_results(simulations))


def write_verl(folder, count):
    first = support.read_jsonl(FIXTURES / "verl/2.jsonl")[0]
    rows = (first | {"output": prose(n), "uid": f"{n // GROUP}_{n % GROUP}_0"} for n in range(count))
    support.write_jsonl(folder / "1.jsonl", rows)


def write_trajectory(folder, count):
    steps = (lengthened(support.platform_steps(), "4", number) for number in range(count))
    objects = (support.platform_object(str(n), task_id=n // GROUP, steps=each) for n, each in enumerate(steps))
    support.write_jsonl(folder / "run.jsonl", objects)


def write_nemo_gym(folder, count):
    rollouts = (lengthened(support.gym_rollout(n // GROUP, n % GROUP), "4", n) for n in range(count))
    support.write_jsonl(folder / "rollouts.jsonl", rollouts)


def write_mini_swe_agent(folder, count):
    for number in range(count):
        path = support.mini_trajectory(f"task-{number}", folder=folder, reply=prose(number))
        trajectory = support.read_json(path)
        support.write_json(path, trajectory | {"messages": trajectory["messages"] * 8})
        support.swe_report(f"task-{number}", True, folder / "logs")


def write_swe_agent(folder, count):
    for number in range(count):
        history = [{"role": role, "content": prose(number)} for role in ("user", "assistant") * 8]
        support.swe_trajectory(f"task-{number}", history=history, folder=folder)
        support.swe_report(f"task-{number}", True, folder / "logs")


# The writer, and the usual number of records.
INPUTS = {
    "verifiers": (write_verifiers, 2000),
    "traces": (write_traces, 1000),
    "harbor": (write_harbor, 500),
    "terminal_bench": (write_terminal_bench, 500),
    "inspect.eval": (write_inspect_eval, 1000),
    "inspect.json": (write_inspect_json, 1000),
    "tau2": (write_tau2, 500),
    "verl": (write_verl, 4000),
    "trajectory": (write_trajectory, 2000),
    "nemo_gym": (write_nemo_gym, 2000),
    "mini_swe_agent": (write_mini_swe_agent, 300),
    "swe_agent": (write_swe_agent, 300),
}


def generated(name, count):
    folder = WORK / f"{name}-{count}"
    if not folder.exists():
        aside = WORK / "unfinished"
        shutil.rmtree(aside, ignore_errors=True)
        INPUTS[name][0](aside, count)
        aside.rename(folder)
    return folder


def timed(command):
    """Wall seconds, CPU seconds and what it printed."""
    cpu_before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before, printed


def time_admit(folder, count):
    out = WORK / "run"
    shutil.rmtree(out, ignore_errors=True)
    wall, cpu, _ = timed([*support.ADMIT, "run", f"input.path={folder}", f"output.dir={out}"])
    if not support.manifest(out)["records"] == support.manifest(out)["decisions"]["admitted"] == count:
        raise SystemExit(f"{folder} did not give {count} admitted records.")
    return wall, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(INPUTS)}")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    options = parser.parse_args()
    if unknown := set(options.names) - set(INPUTS):
        parser.error(f"no such input: {', '.join(unknown)}")
    repeats, growth, versus = range(options.repeats), [], []
    for name in options.names or INPUTS:
        walls = []
        for count in (INPUTS[name][1], 10 * INPUTS[name][1]):
            folder = generated(name, count)
            megabytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
            wall, cpu = min(time_admit(folder, count) for _ in repeats)
            walls.append(wall)
            growth.append([name, count, *(f"{n:.2f}" for n in (megabytes, wall, cpu, wall / walls[0]))])
            if name.startswith("inspect") and find_spec("inspect_ai"):
                command = [sys.executable, "-c", INSPECT_READER, str(next(folder.iterdir())), str(count)]
                whole, _, printed = min(timed(command) for _ in repeats)
                figures = (wall, whole, whole / wall, float(printed), float(printed) / wall)
                versus.append([name, count, *(f"{n:.2f}" for n in figures)])
    show(table(["input", "records", "MB", "wall s", "CPU s", "growth"], growth))
    if versus:
        header = ["input", "records", "admit run s", "Inspect process s", "ratio", "read_eval_log alone s", "ratio"]
        show(["", *table(header, versus)])
    elif not find_spec("inspect_ai"):
        show(["", "Install inspect-ai to compare with its reader."])


if __name__ == "__main__":
    main()
