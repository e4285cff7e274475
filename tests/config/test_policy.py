"""A policy is checked when it is made, is typed for its users, and runs no code that only a file names."""

import subprocess
import sys
from pathlib import Path

import pytest

from pipeline import Policy, Refused
from pipeline.config.functions import load_function, source_digest
from pipeline.config.policy import PolicyArguments
from tests.support import ROOT


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rules": {"short": "output_token < 9"}}, ["rules.short", "Did you mean output_tokens"]),
        ({"rules": {"short": "turns < 9"}}, ["rules.short", "measures=[turns]"]),
        ({"rules": {"late": "advantage > 0"}}, ["rules.late", "added later"]),
        ({"rules": {"best": "reward = max(reward)"}}, ["rules.best", "one record at a time"]),
        ({"reward": {"formula": "reward +"}}, ["reward.formula", "not a SQL expression"]),
        ({"reward": {"formula": "reward_component.a"}}, ["reward.formula", "Did you mean reward_components.a"]),
        ({"reward": {"formula": "reward", "weights": {"a": 1}}}, ["only one"]),
        ({"penalty": {"terms": {"cost": "columns('.*')"}}}, ["penalty.terms.cost", "one value"]),
        ({"penalty": {"terms": {"length": "1"}, "length": {"weight": 1}}}, ["penalty.terms.length", "Rename"]),
        ({"input": {"ending_when": {"error": "eror = 'x'"}}}, ["input.ending_when.error", "Did you mean error"]),
        ({"input": {"ending_when": {"crash": "true"}}}, ["input.ending_when", "'error'"]),
        ({"measures": ["turn"]}, ["Did you mean turns"]),
        ({"measures": ["mine.py:reward"]}, ["second column named reward"]),
        ({"measures": ["turns"], "input": {"keep": ["turns"]}}, ["second column named turns"]),
        ({"advantage": {"estimator": "gpro"}}, ["Did you mean grpo"]),
        ({"advantage": {"estimator": "none", "whiten": "tokens"}}, ["advantage.whiten"]),
        ({"groups": {"sise": 8}}, ["Did you mean groups.size"]),
    ],
)
def test_a_bad_setting_is_refused_when_the_policy_is_made(settings, words):
    with pytest.raises(Refused) as refusal:
        Policy(**settings)
    assert [word for word in words if word not in str(refusal.value)] == []


@pytest.mark.parametrize(
    "sql",
    [
        "task_id in (select a from read_csv('{}'))",
        "reward > (SELECT/**/max(a) FROM read_csv('{}'))",
        "exists(from read_csv('{}'))",
        "exists(/* hidden */ from read_csv('{}'))",
    ],
)
def test_an_expression_reads_no_file(tmp_path, sql):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with pytest.raises(Refused, match="can't read files"):
        Policy(where=sql.format(tmp_path / "a.csv"))


def test_words_inside_text_are_text():
    policy = Policy(where="error like '%select reward_components.x, 0.5 from%' and reward_components.\"a b\" > 0")
    assert policy.component_names == ("a b",)


def test_an_entry_set_to_null_is_off():
    assert Policy(rules={"a": None}, penalty={"terms": {"b": None}}) == Policy()


def test_the_typed_arguments_are_the_fields():
    assert list(PolicyArguments.__annotations__) == list(Policy.model_fields)


def test_the_documented_call_passes_strict_mypy(tmp_path):
    program = tmp_path / "user.py"
    program.write_text('from pipeline import Policy\n\nsize: int | None = Policy(groups={"size": 8}).groups.size\n')
    options = ["--strict", "--follow-imports=silent", "--no-error-summary"]
    checked = subprocess.run([sys.executable, "-m", "mypy", *options, program], cwd=ROOT, capture_output=True)
    assert (checked.returncode, checked.stdout) == (0, b"")


def test_a_stored_policy_runs_only_code_that_is_named_again():
    stored = Policy(measures=["turns", "mine.py:hack"]).model_dump(mode="json")
    with pytest.raises(Refused, match=r"mine\.py:hack"):
        Policy.from_config(stored).refuse_unnamed_code()
    Policy.from_config(stored).with_code("mine.py:hack").refuse_unnamed_code()
    Policy.from_config(stored, code=["mine.py:hack"]).refuse_unnamed_code()


def test_an_edited_file_gives_its_new_function(tmp_path):
    name, digests = f"{tmp_path}/mine.py:answer", set()
    for answer in (1, 2):
        Path(tmp_path, "mine.py").write_text(f"def answer(record):\n    return {answer}\n")
        assert load_function(name)({}) == answer
        digests.add(source_digest(name))
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("{}/gone.py:f", "does not exist"),
        ("no_such_module.inner:f", "no module"),
        ("{}/mine.py:anwser", "Did you mean answer"),
        ("{}/broken.py:f", "ZeroDivisionError"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_refused(tmp_path, name, words):
    Path(tmp_path, "mine.py").write_text("def answer(record):\n    return 1\n")
    Path(tmp_path, "broken.py").write_text("1 / 0\n")
    with pytest.raises(Refused, match=words):
        load_function(name.format(tmp_path))
