"""The page that lists records, with its filters."""

from pipeline.vocabulary import ENDINGS
from pipeline.web.rendering import render
from pipeline.web.viewer.open_runs import OpenRun
from pipeline.web.viewer.query import ORDERS, SUBSETS, RecordQuery
from pipeline.web.viewer.search import TextSearch

# Any other filter is shown above the form, with a link that removes it.
_IN_THE_FORM = ("text", "decision", "ending", "task", "step", "environment", "sort")


def records_page(run: OpenRun, query: RecordQuery, search: TextSearch | None) -> bytes:
    """One page of the records that a query selects, among those that its `search` has found so far."""
    manifest = run.folder.manifest
    conditions = query.conditions(manifest.settings.groups.size)
    chips = {name: f"{name} {value}" for name, value in query.given.items() if name not in _IN_THE_FORM}
    if "only" in query.given:
        chips["only"] = SUBSETS[query.given["only"]].label
    if "selection" in query.given:
        selection = run.selection(query.given["selection"])
        conditions.append(selection.where)
        chips["selection"] = selection.title
    if search:
        conditions.append(search.condition)
    decisions = dict.fromkeys([*manifest.decisions, query.given.get("decision")])
    listing = run.decisions.listing(conditions, query.order(), query.page)
    # A search needn't go on for a page that is full, unless better-placed records may yet be found.
    is_settled = listing.pages > query.page and "sort" not in query.given
    return render(
        "records.html",
        links=run.links,
        name=run.name,
        query=query,
        chips=chips,
        search=search,
        listing=listing,
        reload=search is not None and not search.finished and not is_settled,
        decisions={decision: decision for decision in decisions if decision},
        endings={ending: ending for ending in ENDINGS},
        sorts={key: order.label for key, order in ORDERS.items()},
        page_address=lambda page: run.links.records(query.changed(page=page)),
    )
