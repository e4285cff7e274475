"""The viewer's pages, through Flask's test client. test_browser.py has what needs a browser."""

import re
import socket
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import polars as pl
import pytest

from pipeline import Gate, Policy, Recorder
from pipeline.web.overview import make_overview
from pipeline.web.viewer.app import make_app
from pipeline.web.viewer.open_runs import OpenRuns
from tests.support import ROOT, SAMPLE, record, refusal, write_jsonl
from tests.web.support import HOSTILE, Page, hostile_rollouts, rollouts, talk


@pytest.fixture
def view():
    """Open a folder, and return a function that gets its pages."""
    with ExitStack() as stack:

        def open_viewer(folder):
            client = make_app(stack.enter_context(closing(OpenRuns(folder)))).test_client()

            def get(address, status=200, **options):
                response = client.open(address, **options)
                assert response.status_code == status, Page(response.text).text
                return Page(response.text)

            return get

        yield open_viewer


def listed(page):
    return re.findall(r'class="record" href="[^"]+">([^<]+)<', page.html)


def test_every_bar_leads_to_as_many_records_as_it_stands_for(cli, view):
    cli("run")
    get = view("runs/sample")
    bars = get("/").find("a", "bar")
    assert len(bars) > 40
    for bar in bars[::3]:
        count = re.search(r"(?:^|: )([\d,]+) (?!to)", bar["title"])[1]
        assert get(bar["href"]).total == int(count), bar


def test_every_other_link_of_the_overview_leads_to_records(run_of, view):
    get = view(run_of(rollouts(400, crashed=range(100, 140)), "rules.short=output_tokens < 490"))
    overview = get("/")
    totals = {
        link["href"]: get(link["href"]).total
        for link in overview.find("a")
        if "bar" not in link.get("class", "") and link["href"] != "#findings"
    }
    assert min(totals.values()) > 0
    assert totals["/records?decision=filtered&rule=short"] == 10
    assert 40 in [total for address, total in totals.items() if "selection=" in address]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("decision=error", ["r5", "r41"]),
        ("ending=error&step=1", ["r41"]),
        ("task=task-1&sort=-length", ["r7", "r6", "r5", "r4"]),
        ("task=task-1&sort=reward", ["r4", "r6", "r7", "r5"]),
        ("task=task-1&sort=-advantage", ["r7", "r4", "r6", "r5"]),
        ("environment=web&step=..1&output_tokens=178..", ["r78", "r79"]),
        ("text=SB-41X", ["r41"]),
        ("text=Answer 17.", ["r17"]),
        ('text=naïve "quote"', ["r9"]),
        ("text=%25", []),
        ("task=' or true --", []),
        ("page=3", [f"r{n}" for n in range(100, 104)]),
    ],
)
def test_filters_and_orders(run_of, view, query, expected):
    records = rollouts(104, crashed=[5, 41], environment="web")
    records[9]["messages"] = talk('A NAÏVE "quote".')
    assert listed(view(run_of(records))(f"/records?{query}")) == expected


def test_pages_and_searches_span_files_and_requests(cli, view, monkeypatch):
    gate = Gate(Policy(groups={"size": 4}, batch={"size": 1}), spool="spool")
    for step in range(3):
        gate.submit(rollouts(120)[40 * step : 40 * step + 40])
        gate.flush()
    get = view("spool")
    assert listed(get("/records?sort=newest&page=2")) == [f"r{n}" for n in range(69, 19, -1)]
    monkeypatch.setattr("pipeline.web.viewer.app._LONGEST_SEARCH_SECONDS", 0)
    monkeypatch.setattr("pipeline.web.viewer.search._RECORDS_A_STEP", 30)
    pages = [get("/records?text=task-1") for _ in range(4)]
    assert [(page.total, page.reloads) for page in pages] == [(4, True), (44, True), (44, True), (44, False)]


def test_conversations_in_tables_are_searched(cli, view):
    records = [
        each | {"messages": [{"role": "assistant", "content": f"said {n}."}]} for n, each in enumerate(rollouts(8))
    ]
    pl.DataFrame(records).write_parquet("in.parquet")
    cli("run", "input.path=in.parquet", "output.dir=out")
    get = view("out")
    assert listed(get("/records?text=said 3")) == ["r3"]
    assert "said 3." in get("/groups/0").text


def test_a_group_shows_each_term_and_names_the_rule(run_of, view):
    records = [each | {"reward_components": {"tests": 1, "style": n % 2}} for n, each in enumerate(rollouts(4))]
    settings = ["reward.weights={tests:0.75,style:0.25}", "penalty.terms.wordy=output_tokens / 1000"]
    get = view(run_of(records, *settings, "rules.short=output_tokens < 103"))
    text = get(get("/records").find("a", "record")[0]["href"].partition("#")[0]).text
    assert "component style \xd7 0.25 0 component tests \xd7 0.75 1 training reward" in text
    assert "training reward 0.75 penalty wordy 0.1 shaped reward 0.65" in text
    assert "filtered: left out by rules.short" in text
    assert (text.count("What is in /etc?"), text.count("private answer")) == (1, 4)


def test_a_large_group_opens_at_the_chosen_record(run_of, view):
    page = view(run_of(rollouts(40, task_id="q")))("/groups/0?source=out.jsonl&row=20")
    assert "Page 2 of 3" in page.text
    assert re.search(r'id="chosen">\s*<h3><a [^>]+>r19<', page.html)


def test_records_of_any_shape_have_a_page(cli, view):
    with Recorder().rollout(task_id="q") as rollout, rollout.delegate("search"):
        rollout.reply("found by a delegate")
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}]}]
    odd = [rollout.record, record(messages=picture), record(messages=7), record(prompt="asked \ud83d")]
    write_jsonl("in.jsonl", odd).write_text(Path("in.jsonl").read_text() + "{broken\n")
    cli("run", "input.path=in.jsonl", "output.dir=out")
    get = view("out")
    expected = [
        "found by a delegate",
        "[image_url]",
        "can't be read: messages must be a list",
        "prompt asked",
        "invalid",
    ]
    for row, words in enumerate(expected, 1):
        assert words in get(f"/record?source=in.jsonl&row={row}").text


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: path.write_text(path.read_text().replace("private", "changed"))]
)
def test_a_missing_or_changed_input_costs_only_the_conversations(run_of, view, change):
    get = view(run_of(rollouts(8)))
    assert "private answer 1." in get("/groups/0").text
    change(Path("out.jsonl"))
    text = get("/groups/0").text
    assert re.search("Conversations are missing.*out.jsonl.*r1 admitted", text)
    assert not re.search("(private|changed) answer", text)
    assert listed(get("/records?text=r3")) == ["r3"]


def test_a_missing_file_costs_only_its_own_conversations(cli, view):
    write_jsonl("in/a.jsonl", rollouts(4)[:2])
    gone = write_jsonl("in/b.jsonl", rollouts(4)[2:])
    cli("run", "input.path=in", "output.dir=out")
    gone.unlink()
    get = view("out")
    assert "4 of 4 records admitted" in get("/").text
    text = get("/groups/0").text
    assert re.search("Conversations are missing.*b.jsonl", text)
    assert re.findall(r"private answer (\d)", text) == ["0", "1"]


def test_a_long_conversation_keeps_its_end_and_is_whole_on_its_own_page(run_of, view):
    turns = [{"role": "assistant", "content": f"turn {n}."} for n in range(200)]
    turns[-1]["content"] = f"{'a' * 3000} middle {'z' * 3000} the end"
    get = view(run_of([record(messages=turns)]))
    shown = [get(address).text for address in ("/groups/0", "/record?source=out.jsonl&row=1")]
    assert [[words in text for words in ("turn 100.", "middle", "the end")] for text in shown] == [
        [False, False, True],
        [True, True, True],
    ]


def test_each_caution_leads_to_its_records(run_of, view):
    records = [record(-1), record(1, "MAX_STEPS"), record(0), record(1, "TIMEOUT", "late"), record(task=None)]
    records += [record(task="flat"), record(task="flat"), record("high")]
    get = view(run_of(records, "train_on_truncation=true", "groups.size=2"))
    notice = Page("<main>" + get("/").html.partition('class="card notice"')[2].partition("</div>")[0])
    assert {link["href"].partition("?")[2]: get(link["href"]).total for link in notice.find("a")} == {
        "only=unusable": 1,
        "only=no_advantage": 1,
        "only=oversized": 3,
        "only=no_contrast&sort=batch": 2,
        "only=outranking": 1,
        "only=included&reward=1..": 1,
        "decision=timeout&reward=1..": 1,
    }


def test_a_format_1_run_opens(view):
    get = view(str(ROOT / "tests/format_1/run"))
    assert "4 of 5 records admitted" in get("/").text
    assert listed(get("/records?only=included")) == ["b1"]
    assert "trains at a reward of 0" in get("/groups/1").text


def test_it_imports_no_code_that_the_run_names(run_of, view):
    Path("mine.py").write_text("def level(record):\n    return 7\n")
    folder = run_of(rollouts(4), "measures=[mine.py:level]")
    Path("mine.py").write_text("open('imported', 'w')\n")
    get = view(folder)
    assert ["level 7" in get(address).text for address in ("/", "/records?text=answer", "/groups/0")] == [
        False,
        False,
        True,
    ]
    assert not Path("imported").exists()


def test_hostile_text_stays_text_on_every_page(run_of, view):
    get = view(run_of(hostile_rollouts()))
    for address in ("/", "/records", "/groups/0", "/record?source=out.jsonl&row=1"):
        page = get(address)
        assert HOSTILE in page.text
        assert page.find("script") == page.find("img") == []
    assert get("/records", query_string={"text": HOSTILE, "run": HOSTILE}).total == 40


def test_it_answers_only_to_loopback_names_and_changes_nothing(run_of, view, tmp_path):
    folder = run_of(rollouts(8))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    get = view(folder)
    assert "out" not in get("/", 400, headers={"Host": "pages.example"}).text
    get("/", 405, method="POST")
    for address in ("/", "/records?text=answer", "/groups/0"):
        get(address, headers={"Host": "127.0.0.1:7575"})
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/records?step=soon", 400, "soon is not a number"),
        ("/records?tsak=a", 400, "Did you mean task?"),
        ("/records?sort=random()", 400, "Give one of"),
        ("/records?page=0", 400, "from 1 up"),
        ("/records?selection=true", 404, "no such finding"),
        ("/groups/99", 404, "no such group"),
        (f"/groups/{10**40}", 404, "Not Found"),
        ("/record?source=../elsewhere.jsonl&row=1", 404, "no record at"),
        ("/jobs/0/", 404, "no such page"),
    ],
)
def test_a_wrong_address_gets_a_message(run_of, view, address, status, words):
    assert words in view(run_of(rollouts(8)))(address, status).text


def test_a_spool_is_followed_as_it_grows(cli, view):
    gate = Gate(Policy(groups={"size": 4}, batch={"size": 1}), spool="spool")
    gate.flush()
    get = view("spool")
    for step in range(2):
        assert f"{40 * step} records" in get("/").text
        gate.submit(rollouts(80)[40 * step : 40 * step + 40])
        gate.flush()
    assert get("/records").total == 80
    assert re.search("are missing.*Gate.*r0 admitted", get("/groups/0").text)


def test_a_slow_overview_shows_what_is_ready_and_reloads(cli, view, monkeypatch):
    may_finish = threading.Semaphore(0)
    monkeypatch.setattr("pipeline.web.viewer.app._MOST_RECORDS_TO_WAIT_FOR", 0)
    monkeypatch.setattr(
        "pipeline.web.viewer.open_runs.make_overview",
        lambda database: may_finish.acquire(timeout=60) and make_overview(database),
    )
    gate = Gate(Policy(groups={"size": 4}, batch={"size": 1}), spool="spool")
    gate.submit(rollouts(16)[:8])
    gate.flush()
    get = view("spool")
    for size, note in ((8, "are being worked out"), (16, "covers its first 8 records")):
        waiting = get("/")
        assert waiting.reloads
        assert re.search(f"{size} of {size} records admitted.*{note}", waiting.text)
        may_finish.release()
        get("/records?selection=none", 404)  # This page waits for the overview.
        assert not get("/").reloads
        gate.submit(rollouts(size + 8)[size:])
        gate.flush()


def test_a_series_is_one_run_that_grows(cli, view):
    def night(number, records):
        write_jsonl(f"in/{number}.jsonl", records)
        assert cli("run", "input.path=in", "output.dir=series", "output.incremental=true", "groups.size=4").code == 0

    night(0, rollouts(16)[:10])
    get = view("series")
    assert listed(get("/records?decision=pending")) == ["r8", "r9"]
    night(1, rollouts(16)[10:])
    assert "16 of 16 records admitted" in get("/").text
    assert listed(get("/records?sort=newest")) == [f"r{n}" for n in reversed(range(16))]
    assert listed(get("/records?text=answer 9.")) == ["r9"]
    text = get(get("/records").find("a", "record")[9]["href"].partition("#")[0]).text
    assert re.findall(r"private answer (\d+)", text) == ["8", "9", "10", "11"]
    assert cli("report", "series").code == 0
    night(2, rollouts(20)[16:])
    assert get("/records").total == 20


def test_a_sweep_leads_to_each_jobs_records(cli, view):
    cli("sweep", f"input.path={SAMPLE}", "output.dir=s", "train_on_timeout=false,true")
    get = view("s")
    assert "/jobs/0/records?decision=timeout" in [link.get("href") for link in get("/").find("a")]
    assert [get(f"/jobs/{job}/records?decision=timeout").total > 0 for job in (0, 1)] == [True, False]
    assert get("/jobs/1/groups/0").find(style="message")
    get("/jobs/2/", 404)


def test_the_command_refuses_a_wrong_folder_or_a_busy_port(cli, run_of):
    assert "is not a run folder" in refusal(cli("view", "nowhere"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another" in refusal(cli("view", run_of(rollouts(4)), "--port", taken.getsockname()[1]))
