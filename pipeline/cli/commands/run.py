"""`admit run`."""

import argparse
import sys
from typing import TYPE_CHECKING

from pipeline.cli.arguments import Parser
from pipeline.cli.startup import while_importing
from pipeline.cli.summary import summary
from pipeline.cli.terminal import plain, progress_line, show
from pipeline.vocabulary import EXIT_CODES
from pipeline.wording import describe_outcome

if TYPE_CHECKING:
    from pipeline.cli.hydra.app import App

EPILOG = """\
common settings:
  input.path=PATH              a file, folder, glob or [list] of rollouts
  output.dir=PATH              the run folder to write
  train_on_truncation=true     train on cut-off rollouts, at reward 0
  train_on_timeout=true        the same for timeouts
  train_on_error=true          the same for errors and missing grades
  recipe=NAME                  dapo, dr_grpo, rloo, trajectory or trl
  batch.size=64                groups in a batch
`admit run --cfg job` lists every setting. With no paths, it runs on the built-in sample.

exit codes:
  0 batches are ready    2 settings or input refused    3 failure limit    4 nothing admitted
"""


def parse(command: str, epilog: str, arguments: list[str]) -> argparse.Namespace:
    parser = Parser(command, epilog)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="settings, as Hydra overrides")
    parser.add_argument("--json", action="store_true", help="print the manifest and nothing else (a sweep: an array)")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the composed settings and stop")
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: print this section only")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve ${...} first")
    parser.add_argument(
        "-cd",
        "--config-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="a folder of your own configs and recipes",
    )
    parser.add_argument("-cn", "--config-name", default="config", metavar="NAME", help="the config file to start from")
    return parser.parse_intermixed_args(arguments)


def _app(options: argparse.Namespace) -> "App":
    from pipeline.cli.hydra.app import App

    return App(options.config_dir, options.config_name, options.settings, sweeping=options.multirun)


def execute(options: argparse.Namespace) -> int:
    if options.multirun and not options.cfg:
        from pipeline.cli.hydra.multirun import multirun

        return multirun(_app(options), as_json=options.json)
    values = while_importing("pipeline.runs.job", lambda: _app(options).values())

    from pipeline.config.settings import validate_settings
    from pipeline.runs.job import run_job
    from pipeline.runs.manifest import encode

    settings = validate_settings(values)
    if options.cfg:
        _app(options).print_config(options.cfg, options.package, options.resolve)
        return 0
    with progress_line() as progress:
        finished = run_job(settings, progress)
    manifest = finished.run.manifest
    if not options.json:
        show(summary(finished, on_sample=settings.input.path is None))
    else:
        print(encode(manifest).decode(), end="")
        if manifest["status"] != "ready":
            print(f"admit: {plain(describe_outcome(manifest))}", file=sys.stderr)
    return EXIT_CODES[manifest["status"]]


def main(arguments: list[str]) -> int:
    return execute(parse("run", EPILOG, arguments))
