"""`admit export`."""

from pathlib import Path

from pipeline.cli.arguments import Parser
from pipeline.cli.progress import progress_line
from pipeline.cli.terminal import show, shown_path
from pipeline.errors import AdmitError, Refused
from pipeline.runs.folder import RunFolder, open_folder, refuse_as_output
from pipeline.storage.atomic import written_aside
from pipeline.vocabulary import EXIT_CODES
from pipeline.wording import plural

EPILOG = """\
examples:
  admit export runs/s/3 --to batches            # adds admitted/ to a run that has none, such as a sweep's winner
  admit export runs/a --to sft --out sft.jsonl  # passing, finished attempts
  admit export runs/a --to dpo --out dpo.jsonl  # better against worse within each group
  admit export runs/a --to kto --out kto.jsonl  # every attempt, labelled by whether it passed
"""


class NothingToExport(AdmitError):
    """The export would have no rows, so no file is written."""

    exit_code = EXIT_CODES["empty"]


def main(arguments: list[str]) -> int:
    """Write a run's batches, or its conversations in one of TRL's layouts. Returns the exit code."""
    parser = Parser("export", EPILOG)
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--to", required=True, choices=["batches", "sft", "dpo", "kto"], help="what to write")
    parser.add_argument(
        "--out", metavar="PATH", help="a .jsonl file (default: <layout>.jsonl); for batches, a new folder"
    )
    parser.add_argument(
        "--min-reward", type=float, default=1.0, metavar="R", help="the least training reward that passes (1)"
    )
    parser.add_argument("--max-per-task", type=int, metavar="N", help="write at most N rows for each task")
    options = parser.parse_args(arguments)
    if options.max_per_task is not None and options.max_per_task < 1:
        parser.error("--max-per-task must be 1 or more")
    if options.max_per_task is not None and options.to == "batches":
        parser.error("--max-per-task is for sft, dpo and kto")
    run = open_folder(options.run)
    if options.to == "batches":
        return _write_batches(run, options.out)
    _write_conversations(run, options.to, options.out, options.min_reward, options.max_per_task)
    return 0


def _write_batches(run: RunFolder, out: str | None) -> int:
    from pipeline.runs.add_payload import with_payload
    from pipeline.runs.series.folder import SeriesFolder

    with progress_line() as progress:
        run = with_payload(run, out, progress)
    folder = "*/admitted" if isinstance(run, SeriesFolder) else "admitted"
    where = [f"The batches are in {shown_path(run.path)}/{folder}."] if run.manifest.payload else []
    show([run.manifest.describe(), *where])
    return EXIT_CODES[run.manifest.status]


def _write_conversations(
    run: RunFolder, layout: str, out: str | None, min_reward: float, max_per_task: int | None
) -> None:
    from pipeline.trainers.exports import export

    path = Path(out or f"{layout}.jsonl")
    if path.suffix not in (".jsonl", ".json") or "://" in (out or ""):
        raise Refused(f"--out {out}: exports are JSON Lines on this machine, so name a .jsonl file.")
    refuse_as_output(path, [run])
    with written_aside(path) as aside:
        counts = export(run, layout, aside, min_reward, max_per_task)
        causes = [f"{count:,} skipped: {cause}" for cause, count in counts.skipped.most_common()]
        if not counts.rows:
            raise NothingToExport(f"Nothing to export ({'; '.join(causes) or 'the run admitted no record'}).")
    written = plural(counts.rows, "pair" if layout == "dpo" else "row")
    show([f"Wrote {written} to {path}.", *(f"  {line}" for line in causes)])
