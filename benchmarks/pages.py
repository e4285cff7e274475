"""How long `admit view` takes to start and to serve each kind of page: `python -m benchmarks.pages [KIND ROWS]`."""

import html
import re
import shutil
import subprocess
import sys
import time
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness import ADMIT, admit_run, output_of, show, timed, workload

WORKLOADS = (("agent", 300_000), ("narrow", 10_000_000))
LISTS = {
    "all records": "",
    "one decision": "decision=error",
    "one task, by advantage": "task=task_77&sort=-advantage",
    "longest first": "sort=-length",
    "page 1,000 by reward": "sort=-reward&page=1000",
    "text, first page": "text=12345",
}
_open = build_opener(ProxyHandler({})).open


def _links(page, pattern):
    return list(dict.fromkeys(html.unescape(link) for link in re.findall(f'href="({pattern}[^"#]*)', page)))


def _time_pages(site):
    """Each page's first request, so that no cache has seen it."""
    seconds = {}

    def get(name, path):
        started = time.perf_counter()
        with _open(site + path) as response:
            page = response.read().decode()
        seconds[name] = max(seconds.get(name, 0), time.perf_counter() - started)
        return page

    overview = get("overview", "/")
    lists = {name: get(name, f"/records?{query}") for name, query in LISTS.items()}
    for link in _links(overview, r"/records\?selection="):
        get("slowest finding or error", link)
    for link in _links(overview, r"/records\?only=")[::10]:
        get("slowest of some bars", link)
    group = get("group", _links(lists["longest first"], "/groups/")[0])
    get("record", _links(group, r"/record\?")[0])
    return seconds


def measure(kind, rows):
    """Seconds by page, for one workload."""
    run = output_of("pages")
    shutil.rmtree(run, ignore_errors=True)
    timed(admit_run(workload(kind, rows), "output.payload=false")(run))
    started = time.perf_counter()
    with subprocess.Popen([*ADMIT, "view", run, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            site = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            return {"start": time.perf_counter() - started} | _time_pages(site)
        finally:
            server.terminate()


if __name__ == "__main__":
    for kind, rows in [sys.argv[1:]] if sys.argv[1:] else WORKLOADS:
        show((f"{kind} {rows}", "seconds"), ((name, f"{each:.2f}") for name, each in measure(kind, int(rows)).items()))
