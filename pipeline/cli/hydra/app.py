"""From config files and the command line to each job's settings.

Hydra is driven here, not by `@hydra.main`, which has no subcommands and drops exit codes.
"""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict

from pipeline.cli.hydra.internals import Composer
from pipeline.cli.hydra.messages import refusing_bad_config
from pipeline.cli.hydra.overrides import Override, parse_setting
from pipeline.config.package_data import package_data
from pipeline.errors import Refused


@dataclass(frozen=True)
class FileChoice:
    """An argument that Hydra applies as it reads the files: a recipe, a setting of its own, or a deletion."""

    argument: str

    @property
    def key(self) -> str:
        """The config group or setting, as in `recipe`."""
        return self.argument.partition("=")[0].lstrip("+")

    @property
    def typed(self) -> str:
        """The value, as in `dapo`."""
        return self.argument.partition("=")[2]


# What the command line says about one job.
Job = Sequence[Override | FileChoice]


class App:
    """One command's config files and `key=value` arguments."""

    def __init__(self, config_dirs: Sequence[str], config_name: str, arguments: Sequence[str]) -> None:
        for folder in config_dirs:
            if not os.path.isdir(folder):
                raise Refused(f"--config-dir {folder} is not a folder. Check the path.")
        own_folder = str(package_data("configs"))
        self.composer = Composer(own_folder, [os.path.abspath(folder) for folder in config_dirs])
        self.config_name = config_name
        self._arguments = arguments
        folders = (own_folder, *config_dirs)
        self._config_groups = {entry.name for folder in folders for entry in os.scandir(folder) if entry.is_dir()}
        self._composed: dict[tuple[FileChoice, ...], DictConfig] = {}

    def _values_of(self, argument: str, *, sweeping: bool) -> Sequence[Override | FileChoice]:
        key = FileChoice(argument).key
        with refusing_bad_config():
            if key.startswith(("hydra.", "hydra/", "~")) or self._is_config_group(key):
                return [FileChoice(single) for single in self.composer.expand(argument)]
            return parse_setting(argument, sweeping=sweeping)

    def _is_config_group(self, key: str) -> bool:
        return key.partition("@")[0] in self._config_groups

    def only_job(self) -> Job:
        """The job of a command that is not a sweep."""
        job: list[Override | FileChoice] = []
        for argument in self._arguments:
            values = self._values_of(argument, sweeping=False)
            if len(values) != 1:
                raise Refused(
                    f"{argument.lstrip('+')} gives several values. "
                    "Use `admit sweep` to try each, or brackets for a list: key=[a,b]"
                )
            job += values
        return job

    def sweep_jobs(self) -> list[Job]:
        """Every combination of the values in `hydra.sweeper.params` and on the command line, which outranks it."""
        typed = self._combinations(self._arguments)
        with refusing_bad_config():
            sweeper = self.compose(typed[0]).hydra.sweeper
            listed = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        if not sweeper._target_.endswith(".BasicSweeper"):
            raise Refused(
                "hydra/sweeper: Admit tries every combination, and gives no score to search by. Leave it unset."
            )
        return self._combinations([*listed, *self._arguments]) if listed else typed

    def _combinations(self, arguments: Sequence[str]) -> list[Job]:
        axes = {}
        for argument in arguments:
            values = self._values_of(argument, sweeping=True)
            if not values:
                raise Refused(f"The sweep has no jobs: the range in {argument} is empty.")
            axes[values[0].key] = values
        return list(product(*axes.values()))

    def _from_files(self, choices: Sequence[FileChoice]) -> DictConfig:
        config = self.composer.compose(self.config_name, [choice.argument for choice in choices])
        HydraConfig.instance().set_config(config)  # Where `${hydra:...}` looks.
        recipes = [choice.typed for choice in choices if choice.key == "recipe"]
        if recipes and recipes[-1] not in ("null", "None") and self.config_name != "config":
            # Hydra puts a config's own values above its groups', but a recipe on the command line is meant to count.
            recipe = self.composer.compose(f"recipe/{recipes[-1]}", [])
            with open_dict(config):
                config.merge_with(_without_hydra(recipe))
        return config

    def compose(self, job: Job) -> DictConfig:
        """The files that the job chooses, with Hydra's own section. Jobs that choose the same ones share the result."""
        choices = tuple(each for each in job if isinstance(each, FileChoice))
        if choices not in self._composed:
            self._composed[choices] = self._from_files(choices)
        return self._composed[choices]

    def _job_config(self, job: Job) -> DictConfig:
        config = deepcopy(_without_hydra(self.compose(job)))
        for override in job:
            if isinstance(override, Override):
                override.apply_to(config)
        return config

    def values(self, job: Job) -> Any:
        """The job's settings as plain dicts and lists, for `validate_settings`."""
        with refusing_bad_config():
            return OmegaConf.to_container(self._job_config(job), resolve=True, throw_on_missing=True)

    def as_yaml(self, job: Job, part: str, package: str | None, *, resolve: bool) -> str:
        """What `--cfg` prints. `part` is job, hydra or all, and `package` narrows it to one key."""
        with refusing_bad_config():
            config = OmegaConf.create() if part == "hydra" else self._job_config(job)
            if part != "job":
                with open_dict(config):
                    config.hydra = self.compose(job).hydra
            selected = OmegaConf.select(config, package or "", throw_on_missing=True)
            if OmegaConf.is_config(selected):
                return OmegaConf.to_yaml(selected, resolve=resolve and part == "job").rstrip()
            return str(selected)


def _without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
