"""The report's charts. Each is drawn from aggregates, so the page's size doesn't grow with the run's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import wraps
from io import BytesIO
from math import ceil
from typing import Concatenate, ParamSpec

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from pipeline.analysis.database import Database
from pipeline.runs.manifest import Manifest
from pipeline.vocabulary import DECISIONS, ENDINGS

P = ParamSpec("P")
BLUE, ORANGE, PURPLE, RED, GREY = "#2b6cb0", "#e69f00", "#9467bd", "#c53030", "#a0aec0"
COLOURS = {
    "admitted": BLUE, "done": BLUE, "truncation": ORANGE, "timeout": PURPLE, "error": RED, "ungraded": "#f08a8a",
    "withheld": "#63171b", "all_fail": "#2c7a7b", "all_pass": "#4fd1c5", "zero_advantage": "#b2f5ea",
    "small_group": "#68a357", "off_policy": "#975a16", "filtered": "#d6bc8b", "remainder": "#4a5568",
    "pending": "#e2e8f0", "duplicate": "#718096", "invalid": "#1a202c", "unknown_reason": "#d53f8c",
}  # fmt: skip
_STYLE = {
    "svg.fonttype": "none", "svg.hashsalt": "admit", "text.parse_math": False, "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"], "axes.spines.top": False, "axes.spines.right": False,
    "legend.frameon": False,
}  # fmt: skip
_POINTS = 60
_THOUSANDS = StrMethodFormatter("{x:,.0f}")


def chart(draw: Callable[Concatenate[Axes, P], bool | None]) -> Callable[P, bytes | None]:
    """Turn a function that draws on axes into one that gives SVG, or None if it returns False for lack of data."""

    @wraps(draw)
    def as_svg(*arguments: P.args, **options: P.kwargs) -> bytes | None:
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure, svg = Figure((5.6, 3.1)), BytesIO()
            # Fixed margins: measuring the labels would double the time that a chart takes.
            figure.subplots_adjust(left=0.19, right=0.97, bottom=0.15, top=0.86)
            if draw(figure.add_subplot(), *arguments, **options) is False:
                return None
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return svg.getvalue()

    return as_svg


def _legend(axes: Axes, columns: int = 6) -> None:
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, handlelength=1, columnspacing=1, borderaxespad=0.2
    )


@chart
def funnel(axes: Axes, manifest: Manifest) -> None:
    left, counts = manifest["records"], manifest["decisions"]
    axes.bar_label(axes.barh("records in", left, color="#4a5568"), [f"{left:,}"], padding=3)
    for decision in filter(counts.get, DECISIONS):
        left -= counts[decision]
        bars = axes.barh(decision, counts[decision], left=left, color=COLOURS.get(decision, GREY))
        axes.bar_label(bars, [f"{'' if decision == 'admitted' else '-'}{counts[decision]:,}"], padding=3)
    axes.invert_yaxis()
    axes.set(xlim=(0, manifest["records"] * 1.2 + 1), xticks=[])
    axes.spines["bottom"].set_visible(False)


@chart
def endings(axes: Axes, database: Database) -> bool:
    low, high, last = database.row("select min(step), max(step), max(group_key) from decisions").values()
    by_step = low is not None and high > low
    if not by_step:
        low, high = 0, last or 0
    column, width = "step" if by_step else "group_key", ceil((high - low + 1) / (_POINTS if by_step else 20))
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for each in database.rows(
        f"""select ({column} - {low}) // {width} * {width} + {low} as x, ending, count(*) as records from decisions
        where {column} is not null and ending is not null and group_key is not null group by all order by all"""
    ):
        counts[each["x"]][each["ending"]] = each["records"]
    bottom = [0.0] * len(counts)
    for ending in ENDINGS:
        if any(shares := [each.get(ending, 0) / sum(each.values()) for each in counts.values()]):
            axes.bar(list(counts), shares, width * 0.9, bottom=bottom, color=COLOURS.get(ending, GREY), label=ending)
            bottom = [below + share for below, share in zip(bottom, shares, strict=True)]
    axes.set(
        xlabel="step" if by_step else "group, in arrival order (the records have no steps to compare)", ylim=(0, 1)
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=_THOUSANDS)
    if counts:
        _legend(axes)
    return bool(counts)


@chart
def failure_rate(axes: Axes, database: Database, manifest: Manifest) -> bool:
    limit = manifest["config"]["failure_limit"]
    counted = (
        database.frame()
        .filter(pl.col("eval_outcome").is_not_null())
        .select("run_id", failed="counts_as_failure")
        .collect()
    )
    tripped = [trip["run_id"] for trip in manifest["trips"]]
    runs = counted.partition_by("run_id", as_dict=True) if counted["run_id"].n_unique() > 1 else {(None,): counted}
    worst = sorted(runs, key=lambda run: (run[0] not in tripped, -runs[run]["failed"].sum()))[:4]
    for run in worst if counted.height else ():
        failed = runs[run]["failed"]
        window = min(limit["window"] or 100, len(failed))
        # The highest rate within each point's span, so that no spike is lost.
        line = (
            pl.DataFrame({"rate": failed.cast(pl.Float32).rolling_mean(window)}).with_row_index("x", 1).drop_nulls()
            .group_by(span=pl.col("x") // ceil(len(failed) / 400)).agg(pl.col("x", "rate").max()).sort("x")
        )  # fmt: skip
        label = (
            "failures"
            if len(runs) == 1
            else f"run {run[0]!a}"
            if len(str(run[0])) < 15
            else f"run ...{str(run[0])[-12:]!a}"
        )
        axes.plot(line["x"], line["rate"], label=label, marker="o" if line.height == 1 else None)
    if limit["window"]:
        axes.axhline(limit["max_rate"], color=RED, linestyle="--", label="limit")
    axes.set(xlabel="counted records, in arrival order", ylim=(0, 1.02), xlim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=_THOUSANDS)
    if counted.height:
        _legend(axes, 3)
    return bool(counted.height)


def _histograms(axes: Axes, database: Database, series: dict[str, tuple[str, str]], bins: int, *, shares: bool) -> bool:
    """Bars side by side. `series` gives each label its SQL expression and colour."""
    values = [f"least(greatest({value}, -1e300), 1e300)" for value, _ in series.values()]
    ends = [f"{end}({value}) as {end}{i}" for i, (value, _) in enumerate(series.values()) for end in ("min", "max")]
    found = [end for end in database.row(f"select {', '.join(ends)} from decisions").values() if end is not None]
    if not found:
        return False
    low, high = max(min(found), -1e300), min(max(found), 1e300)
    width = (high - low) / (bins - 1) or 0.1
    for index, (label, (value, colour)) in enumerate(series.items()):
        rows = database.rows(
            f"""select round(({values[index]} - $low) / $width) as bin, count(*) as records
            from decisions where {value} is not null group by 1""",
            low=low, width=width,
        )  # fmt: skip
        total = sum(row["records"] for row in rows) if shares else 1
        centres = [low + (row["bin"] + 0.45 * (index - 0.5)) * width for row in rows]
        if rows:
            axes.bar(centres, [row["records"] / total for row in rows], 0.45 * width, color=colour, label=label)
    axes.set_xlim(low - width, high + width)
    axes.yaxis.set(
        major_formatter=PercentFormatter(1) if shares else _THOUSANDS, major_locator=MaxNLocator(5, integer=not shares)
    )
    _legend(axes)
    return True


@chart
def rewards(axes: Axes, database: Database) -> bool:
    axes.set(xlabel="reward", ylabel="records")
    recorded, training = "if(eval_outcome is null, null, reward)", "if(batch_id is null, null, training_reward)"
    series = {"recorded, all counted": (recorded, GREY), "training, admitted": (training, BLUE)}
    return _histograms(axes, database, series, 11, shares=False)


@chart
def lengths(axes: Axes, database: Database) -> bool:
    axes.set(xlabel="output tokens", ylabel="share of each")
    admitted, excluded = "batch_id is not null", "batch_id is null and eval_outcome is not null"
    series = {
        "admitted": (f"if({admitted}, output_tokens, null)", BLUE),
        "excluded": (f"if({excluded}, output_tokens, null)", ORANGE),
    }
    return _histograms(axes, database, series, 24, shares=True)


@chart
def policies(axes: Axes, labels: Sequence[str], manifests: Sequence[Manifest]) -> None:
    axes.figure.set_size_inches(11.5, 1.2 + 0.25 * len(labels))  # type: ignore[union-attr]
    height = axes.figure.get_figheight()  # type: ignore[union-attr]
    axes.set_position((0.06, 0.35 / height, 0.92, 1 - 1 / height))
    left = [0.0] * len(labels)
    for decision in reversed(DECISIONS):
        if any(shares := [each["decisions"].get(decision, 0) / max(each["records"], 1) for each in manifests]):
            axes.barh(labels, shares, left=left, color=COLOURS.get(decision, GREY), label=decision, edgecolor="white")
            left = [before + share for before, share in zip(left, shares, strict=True)]
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), ylabel="job")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if any(left):
        _legend(axes)
