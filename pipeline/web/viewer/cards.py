"""The pages that show whole records: a group's side by side, or one by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

from werkzeug.exceptions import NotFound

from pipeline.analysis.decision_table import reason_for
from pipeline.analysis.explanation import GroupFacts, Step, group_facts, steps_of
from pipeline.analysis.reward_terms import components_of, penalties_of
from pipeline.analysis.sql_text import equals
from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.runs.records import Place
from pipeline.vocabulary import Record
from pipeline.web.rendering import render
from pipeline.web.viewer.open_runs import OpenRun
from pipeline.web.viewer.tables import POSITION
from pipeline.web.viewer.transcripts import Transcript, shared_start, text_with_placeholders, transcript_of

_CARDS_A_PAGE = 16
# What a group's records may share, by the name of its filter.
_SHARED_COLUMNS = {"task": "task_id", "environment": "environment", "step": "step", "run": "run_id", "model": "model"}


@dataclass(frozen=True)
class Card:
    """One record, from its row of decisions to its conversation."""

    row: Record
    reason: str
    # What would admit it, if it wasn't.
    remedy: str | None
    # The numbers between its recorded reward and its advantage, by label.
    terms: Mapping[str, float | None]
    measures: Mapping[str, object]
    steps: Sequence[Step]
    transcript: Transcript


@dataclass(frozen=True)
class Cards:
    """Some records of one group. `problem` says why some or all have no conversation."""

    cards: Sequence[Card]
    problem: str | None


def group_page(run: OpenRun, key: int, page: int, chosen: Place | None) -> bytes:
    """A page of a group's records. If one is `chosen`, it is the page with that record, which is marked."""
    facts = group_facts(run.database, key)
    in_group = equals("group_key", key)
    if chosen and facts.size > _CARDS_A_PAGE:
        position = _row_at(run, chosen)["@position"]
        page = run.decisions.count(f"{in_group} and {POSITION} < {position}") // _CARDS_A_PAGE + 1
    rows = run.decisions.rows(in_group, limit=_CARDS_A_PAGE, offset=(page - 1) * _CARDS_A_PAGE)
    if not rows:
        raise NotFound(f"{run.name} has no such group, or no such page of it.")
    cards = _cards(run, rows, facts)
    transcripts = [card.transcript for card in cards.cards]
    shared_length = shared_start(transcripts)
    values = {name: {row[column] for row in rows} for name, column in _SHARED_COLUMNS.items()}
    return render(
        "group.html",
        links=run.links,
        name=run.name,
        cards=cards,
        facts=facts,
        shared_fields={name: found.pop() for name, found in values.items() if len(found) == 1 and None not in found},
        shared_messages=max((each.messages[:shared_length] for each in transcripts), key=len),
        chosen=next((row for row in rows if _place_of(row) == chosen), None),
        page=page,
        pages=ceil(facts.size / _CARDS_A_PAGE),
        page_address=partial(run.links.group, key),
        text_with_placeholders=text_with_placeholders,
    )


def record_page(run: OpenRun, place: Place) -> bytes:
    """One record in full, with each step from its grade to its decision."""
    row = _row_at(run, place)
    cards = _cards(run, [row], group_facts(run.database, row["group_key"]))
    return render(
        "record.html", links=run.links, name=run.name, cards=cards, text_with_placeholders=text_with_placeholders
    )


def _place_of(row: Record) -> Place:
    return Place(row["source"], row["row"])


def _row_at(run: OpenRun, place: Place) -> Record:
    rows = run.decisions.rows(f"{equals('row', place.row)} and {equals('source', place.source)}")
    if not rows:
        raise NotFound(f"{run.name} has no record at {place.source}:{place.row}.")
    return rows[0]


def _fetch(run: OpenRun, rows: Sequence[Record]) -> dict[Place, Transcript | str]:
    """Each row's transcript, or the reason why its file can't be read."""
    places = [_place_of(row) for row in rows]
    try:
        records = run.database.reader.fetch(places)
    except (Refused, OSError) as error:
        sources = {place.source for place in places}
        if len(sources) == 1:
            return dict.fromkeys(places, str(error))
        # One file that is gone must not cost the others' conversations.
        by_source = (_fetch(run, [row for row in rows if row["source"] == source]) for source in sources)
        return {place: found for each in by_source for place, found in each.items()}
    policy = run.folder.manifest.settings
    return {place: transcript_of(record, policy) for place, record in zip(places, records, strict=True)}


def _cards(run: OpenRun, rows: Sequence[Record], facts: GroupFacts) -> Cards:
    manifest = run.folder.manifest
    policy = manifest.settings
    fetched = _fetch(run, rows)
    problem = None
    cards = []
    for row in rows:
        transcript = fetched[_place_of(row)]
        if isinstance(transcript, str):
            problem = transcript
            transcript = Transcript()
        steps = steps_of(row, facts, run.folder)
        is_admitted = row["decision"] == "admitted"
        trains_as_graded = is_admitted and not row["included"]
        cards.append(
            Card(
                row=row,
                reason="trains at a reward of 0" if is_admitted and row["included"] else reason_for(row),
                remedy=None if trains_as_graded else steps[-1].text,
                terms=_terms(row, policy),
                measures={name: row.get(name) for name in policy.measure_names},
                steps=steps,
                transcript=transcript,
            )
        )
    return Cards(cards, problem)


def _terms(row: Record, policy: Policy) -> dict[str, float | None]:
    terms = {}
    for term in components_of(row, policy):
        weight = "" if term.weight is None else f" \N{MULTIPLICATION SIGN} {term.weight:g}"
        terms[term.label + weight] = term.value
    terms["training reward"] = row["training_reward"]
    if policy.penalty.names:
        terms |= {term.label: term.value for term in penalties_of(row, policy)}
        terms["shaped reward"] = row["shaped_reward"]
    return terms
