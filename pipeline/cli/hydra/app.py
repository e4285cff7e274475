"""The Hydra app. It is driven here, not by `@hydra.main`, which has no subcommands and drops exit codes."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pipeline.cli.hydra.overrides import normalise
from pipeline.config.package_data import package_data
from pipeline.errors import Refused, did_you_mean

_SEVERAL_VALUES = "{} gives several values. Use `admit sweep` to try each, or brackets for a list: key=[a,b]"


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException):
        name = str(error.missing_cfg_file)
        if options := sorted(error.options or ()):
            group, _, choice = name.rpartition("/")
            if choice in options:
                return f"{group}={choice}: Hydra reads only files that end in .yaml. Rename it."
            return f"{group}={choice} doesn't exist.{did_you_mean(choice, options)} Choose from {', '.join(options)}."
        return f"The config {name} was not found. Check its name, and give its folder with --config-dir."
    if isinstance(error, RecursionError):
        return "A config includes itself. If yours is called config.yaml and builds on Admit's, give it another name."
    if swept := re.search(r"Ambiguous value for argument '\+*(.*)'", str(error)):
        return _SEVERAL_VALUES.format(swept[1])
    lines = [line.strip() for cause in (error, error.__cause__) if cause for line in str(cause).splitlines()]
    cause = " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(("See http", "object_type"))))
    return f"The settings can't be read: {cause}"


@contextmanager
def refusing_bad_config() -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except (
        HydraException,
        MissingConfigException,
        OmegaConfBaseException,
        YAMLError,
        RecursionError,
        ValueError,
    ) as error:
        raise Refused(_explain(error)) from None


def _without_hydra(config: DictConfig) -> DictConfig:
    """Takes Hydra's own section out, and leaves it where `${hydra:...}` finds it."""
    if "hydra" in config:
        HydraConfig.instance().set_config(config)
        with open_dict(config):
            del config["hydra"]
    return config


class App:
    def __init__(
        self, config_dirs: Sequence[str], config_name: str, overrides: Sequence[str], *, sweeping: bool
    ) -> None:
        search_path = create_config_search_path(str(package_data("configs")))
        for folder in config_dirs:
            if not os.path.isdir(folder):
                raise Refused(f"--config-dir {folder} is not a folder. Check the path.")
            # Ahead of Admit's own, or a user's file of the same name would be ignored without a word.
            search_path.prepend("command-line", f"file://{os.path.abspath(folder)}", SearchPathQuery(provider="main"))
        GlobalHydra.instance().clear()
        self.hydra, self.config_name = Hydra.create_main_hydra2("admit", search_path), config_name
        self.groups = [
            name for folder in (*config_dirs, str(package_data("configs"))) for name in next(os.walk(folder))[1]
        ]
        self.mode = RunMode.MULTIRUN if sweeping else RunMode.RUN
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self.overrides = self.normalised(overrides)

    def normalised(self, overrides: Sequence[str]) -> list[str]:
        return normalise(overrides, self.groups, sweeping=self.mode == RunMode.MULTIRUN)

    def compose(self) -> DictConfig:
        with refusing_bad_config():
            return self.hydra.compose_config(self.config_name, self.overrides, self.mode)

    def _from_files(self, choices: tuple[str, ...]) -> DictConfig:
        config = _without_hydra(self.hydra.compose_config(self.config_name, list(choices), RunMode.RUN))
        recipes = [choice.partition("=")[2] for choice in choices if choice.startswith("recipe=")]
        if recipes and recipes[-1] not in ("null", "None") and self.config_name != "config":
            # Hydra puts a config's own values above its groups', but a recipe on the command line is meant to count.
            recipe = self.hydra.compose_config(f"recipe/{recipes[-1]}", [], RunMode.RUN)
            with open_dict(config):
                config.merge_with(OmegaConf.masked_copy(recipe, [str(key) for key in recipe if key != "hydra"]))
        return config

    def compose_job(self, overrides: list[str]) -> DictConfig:
        """Reading the files takes most of the time, so a sweep's jobs share that where they choose the same ones."""
        choices = tuple(override for override in overrides if not override.startswith("++"))
        with refusing_bad_config():
            values = OverridesParser.create().parse_overrides([each for each in overrides if each not in choices])
            for value in (value for value in values if value.is_sweep_override()):
                raise Refused(_SEVERAL_VALUES.format(str(value.input_line).lstrip("+")))
            if choices not in self._composed:
                self._composed[choices] = self._from_files(choices)
            ConfigLoaderImpl._apply_overrides_to_config(values, config := deepcopy(self._composed[choices]))
        return config

    def values(self, overrides: list[str] | None = None) -> dict[str, Any]:
        config = self.compose_job(self.overrides if overrides is None else overrides)
        with refusing_bad_config():
            return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))

    def print_config(self, part: str, package: str | None, resolve: bool) -> None:
        with refusing_bad_config():
            if part != "job":
                self.hydra.show_cfg(self.config_name, self.overrides, part, package, resolve)
                return
            config = OmegaConf.select(self.compose_job(self.overrides), package or "", throw_on_missing=True)
            print(OmegaConf.to_yaml(config, resolve=resolve).rstrip() if OmegaConf.is_config(config) else config)
