"""Tables, the progress bar and the log."""

import os
import pty
import re
import subprocess
import sys

from pipeline.cli.terminal import table

IMPATIENT = [
    sys.executable,
    "-c",
    "from pipeline.cli import main, progress; progress.SECONDS_BEFORE_BAR = progress.SECONDS_BEFORE_LOG = 0; "
    "main.script()",
]


def test_wide_characters_align_and_text_is_never_markup():
    rows = [("数学", 1), ("[red]x", 20), ("\x1b[2J", None), ("数" * 9, 3)]
    assert table(("task", "n"), rows, widest=9) == [
        "task          n",
        "数学          1",
        "[red]x       20",
        "\\x1b[2J    null",
        "数数数...     3",
    ]


def test_a_terminal_gets_a_bar(tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([*IMPATIENT, "run"], cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL, stderr=terminal)
    assert re.search(rb"\x1b\[.*Reading", os.read(screen, 99_999), re.DOTALL)


def test_a_long_job_without_a_terminal_logs_its_stages(tmp_path):
    piped = subprocess.run([*IMPATIENT, "run"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.search(r"^\d{4}-\d\d-\d\d [\d:]{8} admit: Reading$", piped.stderr, re.MULTILINE)
    assert "\x1b" not in piped.stdout + piped.stderr


def test_the_summary_does_not_round_the_failure_limit(cli):
    assert "12.5% of 100 in a row" in cli("run", "failure_limit.max_rate=0.125", "train_on_error=true").out
