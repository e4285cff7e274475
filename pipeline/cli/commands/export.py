"""`admit export`."""

from pathlib import Path

from pipeline import storage
from pipeline.cli.arguments import Parser
from pipeline.cli.progress import progress_line
from pipeline.cli.terminal import show, shown_path
from pipeline.errors import AdmitError, Refused
from pipeline.runs.manifest import open_folder, refuse_as_output
from pipeline.storage.atomic import written_aside
from pipeline.vocabulary import EXIT_CODES
from pipeline.wording import counted, describe_outcome

EPILOG = """\
examples:
  admit export runs/s/3 --to batches           add admitted/ to a run that has none, such as a sweep's winner
  admit export runs/a --to sft --out sft.jsonl passing, finished attempts
  admit export runs/a --to dpo --out dpo.jsonl better against worse within each group
  admit export runs/a --to kto --out kto.jsonl every attempt, labelled by whether it passed
"""


class NothingToExport(AdmitError):
    exit_code = EXIT_CODES["empty"]


def main(arguments: list[str]) -> int:
    parser = Parser("export", EPILOG)
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--to", required=True, choices=["batches", "sft", "dpo", "kto"], help="what to write")
    parser.add_argument(
        "--out", metavar="PATH", help="a .jsonl file (default: <layout>.jsonl); for batches, a new folder"
    )
    parser.add_argument("--min-reward", type=float, default=1.0, metavar="R", help="the least reward that passes (1)")
    options = parser.parse_args(arguments)
    run = open_folder(options.run)
    if options.to == "batches":
        from pipeline.runs.add_payload import with_payload

        with progress_line() as progress:
            run = with_payload(run, options.out, progress)
        where = [f"The batches are in {shown_path(run.path)}/admitted."] if run.manifest["payload"] else []
        show([describe_outcome(run.manifest), *where])
        return EXIT_CODES[run.manifest["status"]]

    from pipeline.trainers.exports import export

    out = Path(options.out or f"{options.to}.jsonl")
    if out.suffix not in (".jsonl", ".json") or "://" in (options.out or ""):
        raise Refused(f"--out {options.out}: exports are JSON Lines on this machine, so name a .jsonl file.")
    refuse_as_output(out, [run])
    with written_aside(out) as aside, aside.open("wb", storage.BUFFER) as file:
        rows, skipped = export(run, options.to, file, options.min_reward)
        causes = [f"{count:,} skipped: {cause}" for cause, count in skipped.most_common()]
        if not rows:
            raise NothingToExport(f"Nothing to export ({'; '.join(causes) or 'the run admitted no record'}).")
    show(
        [
            f"Wrote {counted(rows, 'pair' if options.to == 'dpo' else 'row')} to {out}.",
            *(f"  {line}" for line in causes),
        ]
    )
    return 0
