"""The cost of rules, of a sweep, of each command on a finished run, and of ten times the input."""

import json
import resource
import shutil
import sys

from benchmarks.harness import ADMIT, admit_run, made, output_of, peer_run, show, side_by_side, size_of, timed, workload
from benchmarks.shapes import SAMPLE

EVERY_RULE = [
    "train_on_all_fail=false", "train_on_all_pass=false", "reward.weights={a:0.8,b:0.2}",
    "reward.range=[0,1]", "penalty.overlong.max_tokens=4096", "penalty.overlong.buffer=1024", "groups.size=8",
    "penalty.length.weight=0.1", "staleness.max_lag=2", "staleness.current_step=5", "where=output_tokens < 16000",
    "groups.by=[group_id]", "advantage.keep_in_baseline=[truncation,timeout]", "failure_limit.max_failures=1000000",
    "batch.max_tokens=400000", "batch.drop_last=true", "batch.shuffle_seed=1",
]  # fmt: skip
# They leave nothing out and change no reward, so that the same bytes are copied.
OWN_RULES = [
    "rules.short=output_tokens <= 16384",
    "rules.named=task_id like 'task_%'",
    "rules.sane=coalesce(reward, 0) between -100 and 100",
    "rules.fresh=policy_step >= 0",
    "rules.formatted=reward_components.b = 1",
    "reward.formula=reward * reward_components.b",
]
AXES = ("train_on_truncation", "train_on_timeout", "train_on_error", "train_on_zero_advantage", "batch.drop_last")


def with_rule_fields(folder):
    """The agent workload, with the two fields that it lacks for weights and staleness."""
    for path in workload("agent", 300_000).iterdir():
        with path.open("rb") as lines, (folder / path.name).open("wb") as out:
            for line in lines:
                grade = b"1" if b'"reward": 1.0' in line[:300] else b"0"
                out.write(b'{"policy_step": 4, "reward_components": {"a": %s, "b": 1}, %s' % (grade, line[1:]))


def rules():
    source = made("agent-with-rule-fields", with_rule_fields)
    runs = {
        "plain": admit_run(source),
        "five own rules and a formula": admit_run(source, *OWN_RULES),
        "every rule but the shuffle": admit_run(source, *EVERY_RULE[:-1]),
        "every rule": admit_run(source, *EVERY_RULE),
    }
    timings = side_by_side(runs, 5)
    show(
        ("agent 300000", "seconds", "times plain"),
        ((n, f"{t.seconds:.2f}", f"{t.seconds / timings['plain'].seconds:.2f}") for n, t in timings.items()),
    )


def sweep():
    source, axes = workload("agent", 100_000), [f"{axis}=false,true" for axis in AXES]
    runs = {
        "sweep": lambda out: [*ADMIT, "sweep", f"input.path={source}", f"output.dir={out}", *axes],
        "polars": peer_run("polars", source),
    }
    ours, once = (timing.seconds for timing in side_by_side(runs, 3).values())
    show(
        ("32 policies, s", "script once, s", "speed against 32 scripts"),
        [(f"{ours:.2f}", f"{once:.2f}", f"{32 * once / ours:.1f}")],
    )


def _questions(source):
    ((_, run),) = side_by_side({"a": admit_run(source)}, 3).items()
    side_by_side({"b": admit_run(source, "train_on_timeout=true", "output.payload=false")}, 1)
    a, b = output_of("a"), output_of("b")
    last = json.loads((a / "manifest.json").read_text())["inputs"][-1]
    commands = {
        "sql, decisions": ["sql", a, "select decision, count(*) from decisions group by 1"],
        "sql, admitted": ["sql", a, "select * from admitted limit 5"],
        "sql, groups": ["sql", a, "select decision, avg(mean_reward) from groups group by 1"],
        "explain": ["explain", a, f"{last['source']}:{last['records']}"],
        "diff": ["diff", a, b],
        "eval": ["eval", a, "--by", "ending"],
        "report": ["report", a],
    }
    timings = {"run": run} | side_by_side({n: lambda _, c=command: [*ADMIT, *c] for n, command in commands.items()}, 3)
    return {name: f"{timing.seconds:.2f}" for name, timing in timings.items()} | {
        "report.html, MB": f"{(a / 'report.html').stat().st_size / 1e6:.2f}"
    }


def questions():
    small, large = _questions(SAMPLE), _questions(workload("narrow", 10_000_000))
    show(("command", "sample, s", "narrow 10000000, s"), ((name, small[name], large[name]) for name in small))


def growth():
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))

    rows = []
    for kind, usual in (("agent", 100_000), ("tokens", 100_000), ("narrow", 2_000_000)):
        for count in (usual, 10 * usual):
            (timing,) = side_by_side({"admit": admit_run(source := workload(kind, count))}, 1).values()
            rows.append((f"{kind} {count}", *(f"{x:.2f}" for x in (size_of(source) / 1e9, *timing))))
    shutil.rmtree(out := output_of("admit"))
    capped = timed(admit_run(source := workload("agent", 1_000_000))(out), preexec_fn=cap)
    rows.append(("agent 1000000, capped at 1.5 GiB", *(f"{x:.2f}" for x in (size_of(source) / 1e9, *capped))))
    show(("input", "GB", "seconds", "peak GB"), rows)


if __name__ == "__main__":
    for benchmark in (rules, sweep, questions, growth):
        if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
            benchmark()
