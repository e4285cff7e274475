"""A sweep, from its command line to its jobs, here or through one of Hydra's launchers."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from pipeline.cli.hydra.app import App, FileChoice, Job
from pipeline.cli.hydra.internals import quoted
from pipeline.cli.hydra.messages import refusing_bad_config
from pipeline.cli.progress import progress_line
from pipeline.cli.sweep_summary import sweep_summary
from pipeline.cli.terminal import show
from pipeline.config.settings import Settings, validate_settings
from pipeline.runs.job import Finished, run_job
from pipeline.runs.sweep import run_sweep

# Each job's values, as typed, for the keys in which the jobs differ.
Swept = list[dict[str, str]]

# With these, Hydra leaves no files of its own and prints no log.
_QUIET_HYDRA = (
    "hydra.job.chdir=false",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
)


def _launched_job(jobs: Sequence[Settings], swept: Swept, _: DictConfig) -> Finished:
    number = int(HydraConfig.get().job.num)
    return run_job(jobs[number], swept=swept[number])


def _launch(app: App, first: Job, swept: Swept, jobs: Sequence[Settings], scratch: str) -> list[Finished]:
    """Run the jobs through a launcher plugin. Their settings are complete, so Hydra sweeps only over their numbers."""
    overrides = [
        *_QUIET_HYDRA,
        *(each.argument for each in first if isinstance(each, FileChoice)),
        f"hydra.sweep.dir={quoted(scratch)}",
        "hydra.sweeper.params=null",
        f"++job=range({len(jobs)})",
    ]
    with redirect_stdout(sys.stderr), refusing_bad_config():
        return app.composer.launch(app.config_name, overrides, partial(_launched_job, jobs, swept))


def _swept_values(jobs: Sequence[Job]) -> Swept:
    typed = [{each.key: each.typed for each in job} for job in jobs]
    varied = [key for key in typed[0] if len({values[key] for values in typed}) > 1]
    return [{key: values[key] for key in varied} for values in typed]


def multirun(app: App, *, as_json: bool) -> int:
    """Run every job of the sweep, then print its table or the jobs' manifests. Returns the exit code."""
    jobs = app.sweep_jobs()
    settings = [validate_settings(app.values(job)) for job in jobs]
    swept = _swept_values(jobs)
    has_plugin = not app.compose(jobs[0]).hydra.launcher._target_.endswith(".BasicLauncher")
    launcher = partial(_launch, app, jobs[0], swept) if has_plugin else None
    with progress_line() as progress:
        folder, finished = run_sweep(settings, progress, launcher, swept)
    if as_json:
        print(json.dumps([job.run.manifest.to_dict() for job in finished], indent=2))
    else:
        show(sweep_summary(folder, swept, finished))
    return 0
