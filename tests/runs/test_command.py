"""`admit run`: settings, the summary and the run folder's guarantees."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from pipeline.config.settings import Settings
from tests.support import ADMIT, ROOT, decisions, manifest, record, refusal, write_jsonl

RUN = ("run", "input.path=in.jsonl", "output.dir=out")


@pytest.fixture(autouse=True)
def rollouts(cli):
    write_jsonl("in.jsonl", [record(1), record(0), record(1, "TIMEOUT")])


def content(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_bare_run_uses_the_sample_and_a_forgotten_path_does_not(cli):
    out = cli("run").out
    assert "synthetic sample" in out
    assert set(decisions("runs/sample")["ending"]) == {"done", "truncation", "timeout", "error", "discarded"}
    assert cli("run", "recipe=dapo").code == 0
    assert "input.path is not set" in refusal(cli("run", "output.dir=out"))


def test_json_prints_the_manifest_alone(cli):
    printed = json.loads(cli(*RUN, "--json", "density_aware_training=true", "train_on_truncation=false").out)
    assert printed == manifest("out")
    assert printed["config"]["train_on_truncation"] is True
    assert [printed[key] for key in ("format_version", "status", "records", "decisions", "failures", "batches")] == [
        2, "ready", 3, {"timeout": 1, "admitted": 2}, 0, 1,
    ]  # fmt: skip


def test_the_config_file_holds_every_default(cli):
    composed = yaml.safe_load(cli("run", "--cfg", "job").out)
    assert composed == Settings().model_dump(mode="json")


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (ROOT / "configs/recipe").glob("*.yaml")))
def test_every_recipe_changes_the_policy(cli, recipe):
    write_jsonl("in.jsonl", [record(n, output_tokens=5, reward_components={"a": n}) for n in (0, 1)])
    assert cli("run", "input.path=in.jsonl", "output.dir=out", f"recipe={recipe}", "reward.weights={a:1}").code == 0
    assert Settings(**manifest("out")["config"]).result_settings()


def test_own_configs_and_recipes(cli):
    Path("mine/recipe").mkdir(parents=True)
    Path("mine/recipe/dapo.yaml").write_text("# @package _global_\nbatch: {size: 3}\n")
    Path("mine/night.yaml").write_text("defaults: [config, _self_]\ntrain_on_timeout: true\n")
    Path("mine/typo.yaml").write_text("batch: {sise: 3}\n")
    cli(*RUN, "--config-dir", "mine", "--config-name", "night", "recipe=dapo")
    assert (manifest("out")["config"]["batch"]["size"], manifest("out")["decisions"]) == (3, {"admitted": 3})
    assert "Did you mean batch.size?" in refusal(cli(*RUN, "-cd", "mine", "-cn", "typo"))


def test_maps_and_text_need_no_hydra_quoting(cli):
    write_jsonl("in.jsonl", [{"why": "OOM", "r": {"v": 1}, "reward_components": {"a": 2}, "task_id": "é,1"}])
    settings = ["+input.endings.OOM=done", "input.columns.termination_reason=why", "input.columns.reward=r.v"]
    assert cli(*RUN, *settings, "reward.weights={a: 2}", "where=task_id in ('é,1', '=')").code == 0
    assert decisions("out")["training_reward"].to_list() == [4]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("train_on_truncaton=true", "Did you mean train_on_truncation?"),
        ("+batch.sise=2", "Did you mean batch.size?"),
        ("max_failures=2", "Did you mean failure_limit.max_failures?"),
        ("input.columns.rewrd=r", "Did you mean reward?"),
        ("recipe=dappo", "Did you mean dapo?"),
        ("batch.size=0", "batch.size"),
        ("batch.size=true", "batch.size"),
        ("batch.size=1,2", "admit sweep"),
        ("batch.size=[1", "can't be read"),
        ("batch.size=${nowhere}", "nowhere"),
        ("reward.range=[1,0]", "reward.range"),
        ("penalty.length.weight=-1", "penalty.length.weight"),
        ("penalty.length.weight=nan", "penalty.length.weight"),
        ("penalty.overlong.buffer=5", "penalty.overlong.max_tokens"),
        ("penalty.overlong={max_tokens: 4, buffer: 5}", "penalty.overlong.buffer"),
        ("groups={size: 2, min_size: 3}", "groups.min_size"),
        ("advantage.keep_in_baseline=[error]", "advantage.keep_in_baseline"),
        ("failure_limit.max_rate=2", "failure_limit.max_rate"),
        ("input.default_reason=FINE", "input.default_reason"),
        ("input.path_fields=step_(", "input.path_fields"),
        ("input.format=jsnl", "Did you mean jsonl?"),
        ("where=reward >", "where"),
        ("where=reward > avg(reward)", "one record at a time"),
        ("rollouts/", "key=value"),
    ],
)
def test_a_bad_setting_is_refused_before_any_input_is_read(cli, setting, named):
    assert named in refusal(cli("run", "input.path=missing", "output.dir=out", setting))
    assert os.listdir() == ["in.jsonl"]


@pytest.mark.parametrize(
    ("setting", "code"), [("batch.size=1", 0), ("failure_limit.max_failures=0", 3), ("where=false", 4)]
)
def test_a_repeated_run_reports_the_same_and_writes_nothing(cli, setting, code):
    write_jsonl("in.jsonl", [record(), record(None)])
    first, before = cli(*RUN, setting, "--json"), content("out")
    os.utime("in.jsonl", (0, 0))
    assert first == cli(*RUN, setting, "--json")
    assert (first.code, content("out")) == (code, before)
    assert Path("out/admitted").exists() == (code == 0)


def test_a_different_run_needs_overwrite(cli):
    cli(*RUN)
    assert "other settings" in refusal(cli(*RUN, "batch.size=1"))
    stamp = os.stat("in.jsonl")
    write_jsonl("in.jsonl", [record(0), record(1), record(1, "TIMEOUT")])
    os.utime("in.jsonl", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert "other input" in refusal(cli(*RUN))
    assert cli(*RUN, "output.overwrite=true", "output.payload=false").code == 0
    assert (sorted(os.listdir()), sorted(os.listdir("out"))) == (["in.jsonl", "out"], ["decisions", "manifest.json"])
    assert decisions("out")["reward"].to_list() == [0, 1, 1]


def test_a_repeat_mends_a_damaged_run(cli):
    cli(*RUN)
    part = next(Path("out/admitted").iterdir())
    whole = part.read_bytes()
    part.write_bytes(whole[:9])
    assert (cli(*RUN).code, part.read_bytes()) == (0, whole)


@pytest.mark.parametrize("mine", ["out/notes.txt", "out/admitted/mine.jsonl"])
def test_other_peoples_files_are_never_replaced(cli, mine):
    cli(*RUN)
    Path(mine).write_text("mine")
    before = content("out")
    assert "didn't write" in refusal(cli(*RUN, "batch.size=1", "output.overwrite=true"))
    assert "holds the input" in refusal(
        cli("run", "input.path=out/admitted", "output.dir=out", "output.overwrite=true")
    )
    assert "holds the input" in refusal(cli("run", "input.path=in.jsonl", "output.dir=.", "output.overwrite=true"))
    assert content("out") == before


def test_a_trip_names_its_record_and_causes_without_obeying_their_text(cli):
    write_jsonl("in.jsonl", [record(), *[record(0, "SANDBOX_LOST", error="node\x1b[2J down")] * 2])
    out = cli(*RUN, "failure_limit.max_failures=1").out
    assert "at in.jsonl:3," in out
    assert "2 x SANDBOX_LOST: node\\x1b[2J down" in out


@pytest.mark.parametrize(
    ("records", "settings", "code", "remedy"),
    [
        ([record(1), record(0)], ["groups.size=2"], None, ""),
        ([record(1), record(1)], [], "no_contrast", "train_on_zero_advantage=false"),
        ([record(-1), record(None, "TIMEOUT")], ["train_on_timeout=true"], "zero_outranks", "reward.range"),
        ([record(0.5), record(1, "TIMEOUT")], ["train_on_timeout=true"], "included_passed", "train_on_timeout=false"),
        ([record(task="a"), record(task="b")], [], "all_alone", "groups.by"),
        ([record(1), record(0)], ["groups.size=1"], "oversized_groups", "groups.by"),
        ([record(task=None)] * 2, [], "ungrouped", "input.columns.task_id"),
        ([record(1), record(0), *[record(None, "STALE")] * 3], [], "mostly_stale", "more steps"),
        ([record(1), record(0), *[record(None, "TIMEOUT")] * 3], [], "mostly_timed_out", "time limit"),
        ([record(1), record(0), record(1, "TIMEOUT")], [], "solved_timeouts", "+input.endings.TIMEOUT=done"),
        (
            [record(n % 2, output_tokens=100 + n) for n in range(9)] + [record(0, "STALE", output_tokens=900)] * 3,
            [],
            "stale_are_long",
            "long rollouts",
        ),
    ],
)
def test_the_summary_points_out_likely_mistakes(cli, records, settings, code, remedy):
    write_jsonl("in.jsonl", records)
    assert remedy in cli(*RUN, *settings).out
    assert [caution["code"] for caution in manifest("out")["cautions"]] == ([code] if code else [])


def test_python_dash_m_is_the_same_app():
    assert subprocess.run([*ADMIT, *RUN[1:], "where=false"], capture_output=True).returncode == 4
    assert subprocess.run([*ADMIT, "--help"], capture_output=True, text=True).stdout.startswith("Admit: ")


def test_a_recipe_on_the_command_line_outranks_a_config_file(cli):
    Path("own.yaml").write_text("defaults: [config, _self_]\nadvantage: {estimator: none, epsilon: 1}\n")
    printed = cli(
        "run", "-cd", ".", "-cn", "own", "recipe=trl", "advantage.epsilon=2", "--cfg", "job", "-p", "advantage"
    )
    assert yaml.safe_load(printed.out) == {
        "estimator": "grpo",
        "epsilon": 2,
        "ddof": 1,
        "keep_in_baseline": ["truncation"],
        "whiten": None,
    }


def test_a_refusal_leaves_no_folder_on_the_way_to_the_run(cli):
    refusal(cli(*RUN, "output.dir=a/b/c", "input.keep=[absent]"))
    assert os.listdir() == ["in.jsonl"]
