"""`admit pull`, with the real client against a server on this machine."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.importers.support import platform_object, platform_steps
from tests.support import read_jsonl, record, refusal, write_jsonl

KEY = "a-key-for-the-test-server"
OUT = "rollouts/run.jsonl"


class Platform:
    def __init__(self):
        self.oldest_first = [platform_object(name) for name in "abcde"]
        self.requests = []
        # By path: the answer to give instead.
        self.faults = {}
        # By id: how many more times it is seen as finalizing.
        self.finalizing = {}

    def page(self, items, query, size):
        start = int(query.get("cursor", 0))
        more = start + size < len(items)
        return 200, {"items": items[start : start + size], "has_more": more, "next_cursor": f"{start + size}"}

    def answer(self, path, query):
        self.requests.append(path)
        if path in self.faults:
            return self.faults[path]
        unready = {"status": "finalizing", "reward": None}
        now = {
            e["trajectory_id"]: e | unready if self.finalizing.get(e["trajectory_id"]) else e for e in self.oldest_first
        }
        if not path:
            known = query.get("training_run_id") == "run" or query.get("eval_run_id") == "eval"
            return self.page(list(now.values())[::-1], query, 2) if known else (404, {})
        name, _, steps = path.partition("/")
        if steps:
            return (409, {}) if self.finalizing.get(name) else self.page(platform_steps(), query, 1)
        if self.finalizing.get(name):
            self.finalizing[name] -= 1
        parts = [{"name": "style", "value": 0.5}] if query.get("include_reward_components") == "true" else None
        return 200, now[name] | {"reward_components": parts}


@pytest.fixture
def platform(monkeypatch):
    state = Platform()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            path, query = url.path.removeprefix("/api/v1/trajectories").strip("/"), dict(parse_qsl(url.query))
            status, body = state.answer(path, query) if self.headers["X-API-Key"] == KEY else (401, {})
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TRAJECTORY_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TRAJECTORY_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


@pytest.fixture
def pull(cli, platform):
    return lambda *options: cli("pull", "--training-run", "run", *options)


def written():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_a_run_is_saved_oldest_first_and_runs_as_it_is(pull, platform, run):
    platform.oldest_first[1] |= {"termination_reason": "MAX_STEPS", "rollout": {"status": "COMPLETED"}}
    assert f"admit run input.path={OUT}" in pull().out
    assert [path.name for path in Path("rollouts").iterdir()] == ["run.jsonl"]
    assert [each["steps"] for each in read_jsonl(OUT)] == [platform_steps()] * 5
    result = run(OUT, "reward.weights={style:1}")
    assert result.column("trajectory_id") == list("abcde")
    assert result.column("decision") == ["admitted", "truncation", "admitted", "admitted", "admitted"]
    assert (result.admitted[0]["training_reward"], len(result.admitted[0]["messages"])) == (0.5, 4)


def test_an_evaluation_is_a_run_of_its_own(cli, platform):
    assert cli("pull", "--eval-run", "eval", "--out", "saved/e.jsonl").code == 0
    assert [each["run_id"] for each in read_jsonl("saved/e.jsonl")] == ["eval"] * 5


def test_steps_are_read_only_once_a_capture_is_final(pull, platform):
    platform.finalizing = {"b": 2}
    assert pull("--wait", "2").code == 0
    assert [path for path in platform.requests if path.startswith("b")] == ["b"] * 3 + ["b/steps"] * 2
    assert (read_jsonl(OUT)[1]["reward"], read_jsonl(OUT)[1]["steps"]) == (1, platform_steps())


def test_the_wait_is_bounded_and_a_later_pull_catches_up(pull, platform, run):
    platform.finalizing = dict.fromkeys("bcd", 1000)
    started = time.monotonic()
    assert "pending until you pull again: 3" in pull("--wait", "0.3").out
    assert time.monotonic() - started < 5
    assert run(OUT).column("decision").count("pending") == 3
    platform.finalizing, platform.requests = {}, []
    platform.oldest_first[0]["reward"] = 0.0
    assert pull().code == 0
    assert {path[0] for path in platform.requests if path} == set("abcd")
    assert run(OUT).column("reward") == [0, 1, 1, 1, 1]


def test_a_failed_pull_resumes_and_the_key_is_written_nowhere(pull, platform):
    platform.oldest_first[0]["error"] = f"the harness printed {KEY}"
    platform.faults = {"d/steps": (400, {"message": f"bad request with {KEY}"})}
    failed = pull()
    assert (failed.code, Path(OUT).exists()) == (1, False)
    assert "the same command resumes" in failed.err
    assert KEY not in failed.err + written().decode()
    with open("rollouts/.run.jsonl.partial", "ab") as journal:
        journal.write(b'\n{"trajectory_id": "d", "cut off by a kill')
    platform.faults, platform.requests = {}, []
    assert pull().code == 0
    assert not set("abc") & set(platform.requests)
    assert [each["trajectory_id"] for each in read_jsonl(OUT)] == list("abcde")
    assert KEY.encode() not in written()


def test_what_the_platform_no_longer_lists_is_kept_in_its_place(pull, platform):
    pull()
    del platform.oldest_first[2], platform.oldest_first[0]
    assert "kept from an earlier pull: 2" in pull().out
    assert [each["trajectory_id"] for each in read_jsonl(OUT)] == list("abcde")


def test_an_attempt_with_no_capture_is_still_saved(pull, platform):
    platform.faults = {"c/steps": (404, {})}
    assert "saved without steps: 1" in pull().out
    assert ["steps" in each for each in read_jsonl(OUT)] == [True, True, False, True, True]


@pytest.mark.parametrize(
    "page", [{"items": [], "has_more": True, "next_cursor": "0"}, {"items": [{}]}, {"items": None}, "a sign-in page"]
)
def test_a_broken_listing_is_an_error_not_a_short_run(pull, platform, page):
    platform.faults = {"": (200, page)}
    assert (pull().code, written()) == (1, b"")


def test_refusals(cli, pull, monkeypatch):
    assert "no run other" in refusal(cli("pull", "--training-run", "other"))
    assert "--training-run" in refusal(cli("pull"))
    assert ".jsonl" in refusal(pull("--out", "rollouts"))
    write_jsonl("mine.jsonl", [record()])
    assert "Use another --out" in refusal(pull("--out", "mine.jsonl"))
    assert read_jsonl("mine.jsonl") == [record()]
    monkeypatch.setenv("TRAJECTORY_API_KEY", "another-key")
    assert "refused the key" in refusal(pull())
    monkeypatch.setenv("TRAJECTORY_BASE_URL", "http://127.0.0.1:port")
    assert "not a valid URL" in refusal(pull())
    monkeypatch.delenv("TRAJECTORY_API_KEY")
    assert "TRAJECTORY_API_KEY is not set" in refusal(pull())
    monkeypatch.setitem(sys.modules, "trajectory", None)
    assert "pip install '.[trajectory]'" in refusal(pull())
