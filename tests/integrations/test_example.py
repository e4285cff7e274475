"""Short runs of the programs in examples/."""

import runpy
import subprocess
import sys

from pipeline import open_run
from tests.support import ROOT


def test_the_example_learns_and_its_rollouts_get_cut_off(tmp_path):
    options = ["--seeds", "0", "--imitation-steps", "300", "--rounds", "40"]
    command = [sys.executable, ROOT / "examples/train_tiny_model.py", *options]
    table = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = {cells[2].strip(): cells[3:-1] for line in table.splitlines()[2:] if (cells := line.split("|"))}
    steps, reward, truncated, when_finished = (
        dict(zip(rows, map(float, column), strict=True)) for column in zip(*rows.values(), strict=True)
    )
    assert truncated["before training"] > 0.05
    assert min(steps["false"], steps["true"]) > 0
    assert when_finished["false"] > when_finished["before training"]
    assert reward["true"] > reward["before training"]
    assert truncated["true"] < truncated["false"]


def test_the_trl_example_trains_a_real_model_on_cut_off_replies_at_zero(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_with_trl.py", "--steps", "2", "--groups", "1", "--out", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/train_with_trl.py"), run_name="__main__")
    decisions = open_run(tmp_path / "decisions").decisions
    assert decisions["decision"].to_list() == ["admitted"] * 16
    assert set(decisions["ending"]) == {"done", "truncation"}
    assert set(decisions.filter(ending="truncation").select("output_tokens", "training_reward").rows()) == {(16, 0)}
    assert decisions["advantage"].max() > 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("| 1 | ")
