"""A short run of examples/train_tiny_model.py."""

import subprocess
import sys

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
