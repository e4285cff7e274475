"""The viewer's addresses. Every one only reads."""

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, SecurityError

from pipeline.errors import AdmitError
from pipeline.runs.folder import open_folders
from pipeline.runs.records import Place
from pipeline.web.overview import run_page
from pipeline.web.rendering import CONTENT_POLICY, render
from pipeline.web.sweep import sweep_page
from pipeline.web.viewer.cards import group_page, record_page
from pipeline.web.viewer.listing import records_page
from pipeline.web.viewer.open_runs import OpenRun, OpenRuns
from pipeline.web.viewer.query import RecordQuery, whole_number

_GROUP = f"/groups/<int(max={2**63 - 1}):key>"
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
# For a run with more records than this, a page shows what is ready after a moment, and reloads for the rest.
_MOST_RECORDS_TO_WAIT_FOR = 20_000
_MOMENT_SECONDS = 0.25
_LONGEST_SEARCH_SECONDS = 10


def make_app(runs: OpenRuns) -> Flask:
    """The web application for a folder."""
    app = Flask(__name__, static_folder=None)
    # A web page can point its own host name at this machine, and would then be allowed to read the answers.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]

    @app.get("/")
    @app.get("/jobs/<int:job>/")
    def overview(job: int | None = None) -> Response:
        if job is None and runs.is_sweep:
            return _page(sweep_page(runs.name, open_folders([runs.path]), linked=True))
        run = runs.get(job)
        ready = run.overview(_MOMENT_SECONDS if _is_large(run) else None)
        return _page(run_page(run.name, run.folder, ready, run.links))

    @app.get("/records")
    @app.get("/jobs/<int:job>/records")
    def records(job: int | None = None) -> Response:
        run = runs.get(job)
        query = RecordQuery.parse(request.args)
        if "text" not in query.given:
            return _page(records_page(run, query, None))
        search = run.search(query.given["text"])
        search.advance(_MOMENT_SECONDS if _is_large(run) else _LONGEST_SEARCH_SECONDS)
        return _page(records_page(run, query, search))

    @app.get(_GROUP)
    @app.get(f"/jobs/<int:job>{_GROUP}")
    def group(key: int, job: int | None = None) -> Response:
        page = whole_number("page", request.args.get("page", "1"))
        return _page(group_page(runs.get(job), key, page, _place() if "row" in request.args else None))

    @app.get("/record")
    @app.get("/jobs/<int:job>/record")
    def record(job: int | None = None) -> Response:
        return _page(record_page(runs.get(job), _place()))

    @app.errorhandler(AdmitError)
    def refused(error: AdmitError) -> Response:
        return _problem(400, "This page can't be shown", str(error))

    @app.errorhandler(HTTPException)
    def failed(error: HTTPException) -> Response:
        if isinstance(error, SecurityError):
            return _problem(400, "Wrong host name", "The viewer answers only to 127.0.0.1 and localhost.")
        return _problem(error.code or 500, error.name, error.description or "")

    return app


def _is_large(run: OpenRun) -> bool:
    return run.folder.manifest.records > _MOST_RECORDS_TO_WAIT_FOR


def _place() -> Place:
    return Place(request.args.get("source", ""), whole_number("row", request.args.get("row", "")))


def _page(html: bytes, status: int = 200) -> Response:
    return Response(html, status, _HEADERS, mimetype="text/html")


def _problem(status: int, title: str, message: str) -> Response:
    return _page(render("problem.html", title=title, message=message), status)
