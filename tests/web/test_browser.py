"""The pages in a real Chromium, served by `admit view` on loopback. They skip without it."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import ADMIT, SAMPLE
from tests.web.support import HOSTILE, hostile_rollouts, rollouts

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A tab that must meet no error, and ask for nothing but the pages themselves."""
    faults = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("pageerror", faults.append)
        tab.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        yield tab
    assert faults == []


@pytest.fixture
def serve():
    """Start `admit view` on a folder, and return its address."""
    servers = []

    def start(folder):
        servers.append(subprocess.Popen([*ADMIT, "view", folder, "--port", "0"], stdout=subprocess.PIPE, text=True))
        return re.search(r"http://127\.0\.0\.1:\d+", servers[-1].stdout.readline())[0]

    yield start
    for server in servers:
        server.send_signal(signal.SIGTERM)
        server.communicate(timeout=30)


def report_of(cli, folder):
    cli("report", folder)
    return Path(folder, "report.html").absolute().as_uri()


def test_from_a_finding_to_a_conversation(run_of, serve, page):
    page.goto(serve(run_of(rollouts(400, crashed=range(102, 142)))))
    page.locator(".finding", has_text="outage").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("40 records")
    page.get_by_label("Task").fill("task-25")
    page.get_by_label("Sort").select_option(label="longest")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("a.record")).to_have_text(["r103", "r102"])
    page.get_by_role("link", name="r103").click()

    cards = page.locator(".rollout")
    expect(cards).to_have_count(4)
    assert len({card.bounding_box()["y"] for card in cards.all()}) == 1
    chosen = page.locator("#chosen")
    expect(chosen).to_contain_text("sandbox sb-103x is gone")
    expect(chosen.get_by_text("private answer 103.")).to_be_visible()
    reasoning = chosen.locator("pre", has_text="A listing will tell.")
    expect(reasoning).to_be_hidden()
    chosen.get_by_text("reasoning").click()
    expect(reasoning).to_be_visible()


def test_a_tripped_run_says_so_on_its_first_screen_and_its_chart_leads_to_the_crashes(cli, run_of, serve, page):
    folder = run_of(rollouts(400, crashed=range(200, 280)))
    for address in (report_of(cli, folder), serve(folder)):
        page.goto(address)
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("alert")).to_contain_text("sandbox * is gone")
    page.locator("a.bar.c-error").first.click()
    expect(page.locator("h1")).to_have_text("40 records")


def test_a_sweeps_table_sorts_and_leads_to_its_jobs(cli, serve, page):
    cli("sweep", f"input.path={SAMPLE}", "output.dir=s", "batch.size=8,100,16")
    for address in (report_of(cli, "s"), serve("s")):
        page.goto(address)
        sizes = page.locator("tbody code")
        page.get_by_role("button", name="batch.size").click()
        expect(sizes).to_have_text(["8", "16", "100"])
        page.get_by_role("button", name="batch.size").click()
        expect(sizes).to_have_text(["100", "16", "8"])
    page.get_by_role("link", name="job 1").click()
    expect(page.locator("h1")).to_have_text("s/1")


# The contrast of the page's least readable text against what is behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const colour = channels(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  return Math.min(...[...document.querySelectorAll("main *")].filter(hasText).map((node) => {
    const ratio = light(channels(getComputedStyle(node).color)) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(246, 247, 249)"), ("dark", "rgb(16, 20, 26)")])
def test_hostile_text_stays_text_and_fits_a_phone(cli, run_of, serve, page, scheme, background):
    folder = run_of(hostile_rollouts())
    site = serve(folder)
    page.set_viewport_size({"width": 390, "height": 844})
    page.emulate_media(color_scheme=scheme)
    paths = ("/", "/records", "/groups/0", "/record?source=out.jsonl&row=40")
    for address in (report_of(cli, folder), *(site + path for path in paths)):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page).to_have_title(re.compile("Admit$"))
        expect(page.locator("body")).to_have_css("background-color", background)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, address
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, address
