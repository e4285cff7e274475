"""What changed from one run to another."""

from collections import Counter
from dataclasses import dataclass

from pipeline.analysis.comparison import differing_settings
from pipeline.analysis.database import Database
from pipeline.analysis.sql_text import literal
from pipeline.runs.folder import RunFolder
from pipeline.vocabulary import IDENTITY

ABSENT = "not in the input"
_SIGNS = {1: "positive", 0: "zero", -1: "negative"}
# Format 1 had only `where`, and stored no name.
_COMPARED = "decision, if(decision = 'filtered', coalesce(detail, 'where'), null) as rule, sign(advantage) as sign"


@dataclass(frozen=True)
class Difference:
    """Run B against run A. Each list has A's value and then B's, and each count is of records."""

    settings: dict[str, list[object]]
    same_input: bool
    admitted: list[int]
    # Admitted only in B, by their decision in A; and only in A, by their decision in B.
    gained: dict[str, int]
    lost: dict[str, int]
    # Admitted in both, by the change, as in `negative to positive`.
    sign_changes: dict[str, int]
    # The `filtered` among `gained` and `lost`, by the name of the user's rule.
    gained_by_rule: dict[str, int]
    lost_by_rule: dict[str, int]
    # The mean of each reward component and penalty over the admitted records, by its column.
    terms: dict[str, list[float | None]]


@dataclass(frozen=True)
class _Change:
    """So many records went from one outcome in A to another in B. None means absent, or no advantage."""

    decision_a: str | None
    rule_a: str | None
    sign_a: int | None
    decision_b: str | None
    rule_b: str | None
    sign_b: int | None
    records: int


def _fingerprints(run: RunFolder) -> list[tuple[str, str]]:
    return [(file.source, file.fingerprint) for file in run.manifest.inputs]


def _paired_by_position(a: str, b: str) -> str:
    first, second = (f"(select {_COMPARED} from decisions where run = {literal(run)})" for run in (a, b))
    return f"{first} a positional join {second} b"


def _paired_by_id(a: str, b: str) -> str:
    identity = ", ".join(IDENTITY)
    # Copies of one id are told apart by their order, with the one that was kept first.
    copy = f"row_number() over (partition by {identity} order by decision in ('duplicate', 'invalid'), source, row)"
    columns = f"{_COMPARED}, {identity}, {copy} as copy"
    first, second = (f"(select {columns} from decisions where run = {literal(run)})" for run in (a, b))
    same = " and ".join(f"a.{column} is not distinct from b.{column}" for column in (*IDENTITY, "copy"))
    return f"{first} a full join {second} b on {same}"


def _changes(a: RunFolder, b: RunFolder, *, same_order: bool) -> list[_Change]:
    with Database([a, b]) as database:
        labels = list(database.runs)  # Only one, if a run is compared with itself.
        paired = _paired_by_position if same_order else _paired_by_id
        return database.rows_as(
            _Change,
            f"""select a.decision as decision_a, a.rule as rule_a, a.sign as sign_a,
                b.decision as decision_b, b.rule as rule_b, b.sign as sign_b, count(*) as records
            from {paired(labels[0], labels[-1])} group by all order by all""",
        )


def _largest_first(counts: Counter[str]) -> dict[str, int]:
    return dict(counts.most_common())


def difference(a: RunFolder, b: RunFolder) -> Difference:
    """Compare two runs record by record: by position if they read the same input in the same order, else by id."""
    manifests = [a.manifest, b.manifest]
    settings = differing_settings(manifests)
    same_input = bool(a.manifest.inputs) and _fingerprints(a) == _fingerprints(b)
    is_series = len(a.parts) > 1 or len(b.parts) > 1
    same_length = a.manifest.records == b.manifest.records
    same_order = same_input and same_length and not is_series and "input.order_by" not in settings

    gained = Counter[str]()
    lost = Counter[str]()
    gained_by_rule = Counter[str]()
    lost_by_rule = Counter[str]()
    sign_changes = Counter[str]()
    for change in _changes(a, b, same_order=same_order):
        if change.decision_a != "admitted" and change.decision_b == "admitted":
            gained[change.decision_a or ABSENT] += change.records
            if change.rule_a is not None:
                gained_by_rule[change.rule_a] += change.records
        elif change.decision_a == "admitted" and change.decision_b != "admitted":
            lost[change.decision_b or ABSENT] += change.records
            if change.rule_b is not None:
                lost_by_rule[change.rule_b] += change.records
        elif change.sign_a is not None and change.sign_b is not None and change.sign_a != change.sign_b:
            sign_changes[f"{_SIGNS[change.sign_a]} to {_SIGNS[change.sign_b]}"] += change.records

    columns = dict.fromkeys(column for manifest in manifests for column in manifest.term_means)
    return Difference(
        settings=settings,
        same_input=same_input,
        admitted=[manifest.admitted for manifest in manifests],
        gained=_largest_first(gained),
        lost=_largest_first(lost),
        sign_changes=_largest_first(sign_changes),
        gained_by_rule=_largest_first(gained_by_rule),
        lost_by_rule=_largest_first(lost_by_rule),
        terms={column: [manifest.term_means.get(column) for manifest in manifests] for column in columns},
    )
