"""Admit's reading of Inspect logs, against Inspect's own."""

import pytest
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.scorer import value_to_float

from tests.importers.fixtures.make_inspect import evaluate
from tests.support import admitted, decisions


def assert_same_as_inspect(cli, path, folder):
    log = read_eval_log(str(path), resolve_attachments=True)
    result = cli("run", f"input.path={path}", f"output.dir={folder}", "train_on_error=true", "train_on_truncation=true")
    assert result.code == 0, result
    assert decisions(folder).height == len(log.samples)
    samples = {(sample.id, sample.epoch): sample for sample in log.samples}
    for record in admitted(folder):
        sample = samples[record["id"], record["epoch"]]
        first = next(iter((sample.scores or {}).values()), None)
        assert record["reward"] == (first and value_to_float()(first.value))
        assert record["model"] == log.eval.model
        assert [(m["role"], m["content"]) for m in record["messages"]] == [(m.role, m.text) for m in sample.messages]
    if log.results and log.results.scores:
        accuracy = log.results.scores[0].metrics["accuracy"].value
        assert decisions(folder)["reward"].mean() == pytest.approx(accuracy)


@pytest.mark.parametrize("format", ["eval", "json"])
def test_a_fresh_log(cli, tmp_path, format):
    write_eval_log(evaluate(tmp_path, ("right", "wrong", "tool", "cut", "crash", "token"), epochs=2), f"log.{format}")
    assert_same_as_inspect(cli, f"log.{format}", "run")
    assert decisions("run")["group_key"].value_counts()["count"].to_list() == [2] * 6
    assert decisions("run").filter(ending="error")["task_id"].to_list() == ["crash"] * 2


def test_public_logs(cli, real):
    logs = [path for path in (real / "inspect").iterdir() if "no-samples" not in path.name]
    assert logs
    for number, path in enumerate(logs):
        assert_same_as_inspect(cli, path, f"run-{number}")
