"""A sweep from Hydra's grammar to its closing table."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial

from hydra import version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from pipeline.analysis.comparison import HEADLINES, headlines
from pipeline.cli.hydra.app import App, refusing_bad_config
from pipeline.cli.hydra.overrides import quoted
from pipeline.cli.summary import shown_path
from pipeline.cli.terminal import progress_line, show, table
from pipeline.config.settings import Settings, validate_settings
from pipeline.errors import Refused
from pipeline.runs.job import Finished, run_job
from pipeline.runs.sweep import run_sweep
from pipeline.wording import counted

_AS_TYPED = {"True": "true", "False": "false"}


def _expand(app: App, config: DictConfig, listed: list[str]) -> list[list[str]]:
    """Each job's overrides."""
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise Refused("hydra/sweeper: Admit tries every combination, and gives no score to search by. Leave it unset.")
    with refusing_bad_config():
        parser = OverridesParser.create(app.hydra.config_loader)
        overrides = parser.parse_overrides([*listed, *config.hydra.overrides.task])
        jobs = [job for batch in BasicSweeper.split_arguments(overrides, None) for job in batch]
    if not jobs:
        raise Refused("The sweep has no jobs: one of its ranges is empty.")
    return jobs


def _launched_job(jobs: Sequence[Settings], _: DictConfig) -> Finished:
    return run_job(jobs[int(HydraConfig.get().job.num)])


def _launch(app: App, params: list[str], jobs: Sequence[Settings], scratch: str) -> list[Finished]:
    """Through a launcher plugin. Hydra's own logs and folders go to scratch, and its lines to stderr."""
    version.setbase("1.3")
    own = [f"hydra.sweep.dir={quoted(scratch)}", "hydra.job.chdir=false", "hydra.output_subdir=null"]
    own += ["hydra/job_logging=none", "hydra/hydra_logging=none", *params]
    with redirect_stdout(sys.stderr), refusing_bad_config():
        batches = app.hydra.multirun(app.config_name, partial(_launched_job, jobs), [*own, *app.overrides])
    return [job.return_value for batch in batches for job in batch]


def _closing_table(folder: str, overrides: list[list[str]], finished: list[Finished]) -> Iterator[str]:
    settings = [dict(override.lstrip("+").partition("=")[::2] for override in job) for job in overrides]
    varied = [key for key in settings[0] if len({job[key] for job in settings}) > 1]
    skipped = sum(job.repeated for job in finished)
    done_before = f"; {skipped:,} had finished before" if skipped else ""
    yield f"{counted(len(finished), 'job')} in {folder}{done_before}."
    yield ""
    rows = (
        (number, *(_AS_TYPED.get(setting[key], setting[key]) for key in varied), *headlines(job.run.manifest))
        for number, (setting, job) in enumerate(zip(settings, finished, strict=True))
    )
    yield from table(("job", *varied, *HEADLINES), rows)
    yield ""
    path = shlex.quote(folder)
    yield f"Next  admit report {path}"
    if len(finished) > 1:
        yield f"      admit diff {path}/0 {path}/1"
    ready = [number for number, job in enumerate(finished) if job.run.manifest["status"] == "ready"]
    if ready and not finished[ready[0]].run.manifest["payload"]:
        yield f"      admit export {path}/{ready[0]} --to batches"


def multirun(app: App, *, as_json: bool) -> int:
    config = app.compose()
    listed = app.normalised([f"{key}={value}" for key, value in (config.hydra.sweeper.params or {}).items()])
    overrides = _expand(app, config, listed)
    jobs = [validate_settings(app.values(job)) for job in overrides]
    launcher = None
    if not config.hydra.launcher._target_.endswith(".BasicLauncher"):
        launcher = partial(_launch, app, ["hydra.sweeper.params=null", *listed])
    with progress_line() as progress:
        folder, finished = run_sweep(jobs, progress, launcher)
    if as_json:
        print(json.dumps([job.run.manifest for job in finished], indent=2))
    else:
        show(_closing_table(shown_path(folder), overrides, finished))
    return 0
