"""Settings on the command line need only the shell's quotes."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from pipeline.cli.hydra.overrides import parse_setting
from tests.support import decisions, manifest, record, refusal, write_jsonl


def configs(argument, sweeping=False):
    """What each of the argument's values sets."""
    results = []
    for override in parse_setting(argument, sweeping=sweeping):
        config = OmegaConf.create()
        override.apply_to(config)
        results.append(OmegaConf.to_container(config, resolve=True))
    return results


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("where=error != '${HOME}, or \\${x}'", {"where": "error != '${HOME}, or \\${x}'"}),
        ("where='reward > 0'", {"where": "reward > 0"}),
        ("where='a' = task_id or task_id = 'b'", {"where": "'a' = task_id or task_id = 'b'"}),
        ("where=null", {"where": None}),
        ("rules.short=least(turns, 9) < 5", {"rules": {"short": "least(turns, 9) < 5"}}),
        ("reward.formula=float(reward)", {"reward": {"formula": "float(reward)"}}),
        ("+penalty.terms.flat=0.10", {"penalty": {"terms": {"flat": "0.10"}}}),
        ("input.ending_when.error=error ~ '[Oo]OM'", {"input": {"ending_when": {"error": "error ~ '[Oo]OM'"}}}),
        ("+input.endings.GAVE_UP_(V1.2,É=3)=error", {"input": {"endings": {"GAVE_UP_(V1.2,É=3)": "error"}}}),
        ("reward.weights.pass@1.5=2", {"reward": {"weights": {"pass@1.5": 2}}}),
        ("input.columns.step=false", {"input": {"columns": {"step": False}}}),
        ("input.grades=[a=1/é.csv, 'b,c.csv']", {"input": {"grades": ["a=1/é.csv", "b,c.csv"]}}),
        ("input.path=[ab]*,1.jsonl", {"input": {"path": "[ab]*,1.jsonl"}}),
        ("exclude_tasks=bob's ${tasks}.csv", {"exclude_tasks": "bob's ${tasks}.csv"}),
        ("measures=[turns,my (1)/hack.py:peeks]", {"measures": ["turns", "my (1)/hack.py:peeks"]}),
        ("advantage.estimator=~/é.py:mine", {"advantage": {"estimator": "~/é.py:mine"}}),
        ("rules={a: 'error != \"${x}\"'}", {"rules": {"a": 'error != "${x}"'}}),
    ],
)
def test_text_is_taken_as_it_stands(argument, expected):
    assert configs(argument) == [expected]


@given(st.text(alphabet="a ${}\\,[]():=é?", min_size=1))
def test_any_path_stays_as_it_is(name):
    assert configs(f"output.dir=runs/{name}") == [{"output": {"dir": f"runs/{name}"}}]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("0,0.5 * least(turns, 4), null", ["0", "0.5 * least(turns, 4)", None]),
        ("'1 + 1','2'", ["1 + 1", "2"]),
        ("choice(if(error = 'a,b', 1, 0), 2)", ["if(error = 'a,b', 1, 0)", "2"]),
        ("range(1,3)", ["1", "2"]),
    ],
)
def test_a_sweep_splits_at_the_outermost_commas(typed, values):
    swept = configs(f"penalty.terms.cost={typed}", sweeping=True)
    assert [config["penalty"]["terms"]["cost"] for config in swept] == values


def test_interpolation_syntax_in_paths_and_predicates_reaches_the_run(cli):
    write_jsonl("${in}/a.jsonl", [record(error="${x}"), record(error="y")])
    result = cli("run", "input.path=${in}/*.jsonl", "output.dir=${out}", "where=error = '${x}'")
    assert result.code == 0
    assert decisions("${out}")["decision"].to_list() == ["admitted", "filtered"]
    assert manifest("${out}")["config"]["where"] == "error = '${x}'"


def test_a_sweeps_table_shows_values_as_typed(cli):
    table = cli("sweep", "advantage.epsilon=1e-4,0.10", "where=reward in (0, 1),null").out.splitlines()[3:7]
    assert [" ".join(line.split()).partition(" ready")[0] for line in table] == [
        "0 1e-4 reward in (0, 1)",
        "1 1e-4 null",
        "2 0.10 reward in (0, 1)",
        "3 0.10 null",
    ]


def test_config_groups_sweep_in_hydras_grammar(cli):
    jobs = json.loads(cli("sweep", "recipe=glob([rloo,dr_*])", "--json").out)
    assert sorted(job["config"]["advantage"]["estimator"] for job in jobs) == ["dr_grpo", "rloo"]
    assert "admit sweep" in refusal(cli("run", "recipe=rloo,dapo"))
    assert "no jobs" in refusal(cli("sweep", "batch.size=range(2,2)"))


@pytest.mark.parametrize(("part", "keys"), [("job", {"batch"}), ("hydra", {"hydra"}), ("all", {"batch", "hydra"})])
def test_cfg_prints_the_part_that_is_asked_for(cli, part, keys):
    printed = OmegaConf.create(cli("run", "--cfg", part).out)
    assert set(printed) & {"batch", "hydra"} == keys


def test_a_config_file_interpolates_and_says_how_not_to(cli):
    Path("own.yaml").write_text("defaults: [config, _self_]\nwhere: error is distinct from '${x}'\n")
    assert "write it as \\${" in refusal(cli("run", "-cd", ".", "-cn", "own"))
    Path("own.yaml").write_text(Path("own.yaml").read_text().replace("${", "\\${"))
    assert json.loads(cli("run", "-cd", ".", "-cn", "own", "--json").out)["config"]["where"].endswith("'${x}'")
