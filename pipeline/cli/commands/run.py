"""`admit run`: decide what trains, and write the batches."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from pipeline.cli.arguments import Parser
from pipeline.cli.startup import run_while_importing
from pipeline.cli.terminal import printable, show
from pipeline.vocabulary import EXIT_CODES

if TYPE_CHECKING:
    from pipeline.cli.hydra.app import App

EPILOG = """\
common settings:
  input.path=PATH              a file, folder, glob or [list] of rollouts
  output.dir=PATH              the run folder to write
  train_on_truncation=true     train on cut-off rollouts, at reward 0
  train_on_timeout=true        the same for timeouts
  train_on_error=true          the same for errors and missing grades
  recipe=NAME                  dapo, dr_grpo, gdpo, reinforce_pp, reinforce_pp_baseline, rloo, trajectory or trl
  batch.size=64                groups in a batch
`admit run --cfg job` lists every setting. With no paths, it runs on the built-in sample.

exit codes:
  0 batches are ready    2 settings or input refused    3 failure limit    4 nothing admitted
"""


def parse(command: str, epilog: str, arguments: list[str]) -> argparse.Namespace:
    """The options that `admit run` and `admit sweep` share."""
    parser = Parser(command, epilog)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="settings, as Hydra overrides")
    parser.add_argument("--json", action="store_true", help="print the manifest and nothing else (a sweep: an array)")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the composed settings and stop")
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: print this section only")
    parser.add_argument("--resolve", action="store_true", help="with --cfg job: resolve ${...} first")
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

    return App(options.config_dir, options.config_name, options.settings)


def _composed_values(options: argparse.Namespace) -> Any:
    app = _app(options)
    return app.values(app.only_job())


def _print_config(options: argparse.Namespace) -> int:
    from pipeline.config.settings import validate_settings

    app = _app(options)
    job = app.only_job()
    validate_settings(app.values(job))
    print(app.as_yaml(job, options.cfg, options.package, resolve=options.resolve))
    return 0


def _run_one(options: argparse.Namespace) -> int:
    values = run_while_importing("pipeline.runs.job", lambda: _composed_values(options))

    from pipeline.cli.progress import progress_line
    from pipeline.cli.summary import summary
    from pipeline.config.settings import validate_settings
    from pipeline.runs.job import run_job

    settings = validate_settings(values)
    with progress_line() as progress:
        finished = run_job(settings, progress)
    manifest = finished.run.manifest
    if options.json:
        print(manifest.encode().decode(), end="")
        if manifest.status != "ready":
            print(f"admit: {printable(finished.describe())}", file=sys.stderr)
    else:
        show(summary(finished, on_sample=settings.input.path is None))
    return EXIT_CODES[manifest.status]


def execute(options: argparse.Namespace) -> int:
    """Print the settings, run one job or run a sweep, as the options say. Returns the exit code."""
    if options.cfg:
        return _print_config(options)
    if options.multirun:
        from pipeline.cli.hydra.multirun import multirun

        return multirun(_app(options), as_json=options.json)
    return _run_one(options)


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    return execute(parse("run", EPILOG, arguments))
