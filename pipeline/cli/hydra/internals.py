"""Every use of Hydra's private API. Its public one can't put a user's folder first, or sweep without `@hydra.main`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, Transformer
from hydra.types import RunMode
from omegaconf import DictConfig

Result = TypeVar("Result")


def quoted(text: str) -> str:
    """The text as one string of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def parse_values(text: str) -> list[object]:
    """The value that this text has in Hydra's override grammar, or the several values of a sweep such as range(3)."""
    override = OverridesParser.create().parse_override(f"key={text}")
    if override.is_sweep_override():
        return list(override.sweep_iterator(Transformer.encode))
    return [override.value()]


class Composer:
    """Composes config files from Admit's own folder and the user's."""

    def __init__(self, own_folder: str, user_folders: Sequence[str]) -> None:
        search_path = create_config_search_path(own_folder)
        for folder in user_folders:
            # Ahead of Admit's own, or a user's file of the same name would be ignored without a word.
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="main"))
        GlobalHydra.instance().clear()
        self._hydra = Hydra.create_main_hydra2("admit", search_path)

    def compose(self, config_name: str, overrides: Sequence[str]) -> DictConfig:
        """The config file with these overrides, and Hydra's own section."""
        return self._hydra.compose_config(config_name, list(overrides), RunMode.RUN)

    def expand(self, override: str) -> list[str]:
        """The single overrides that a sweep over a config group stands for, as in recipe=glob(*)."""
        (parsed,) = OverridesParser.create(self._hydra.config_loader).parse_overrides([override])
        if not parsed.is_sweep_override():
            return [override]
        return [f"{parsed.get_key_element()}={value}" for value in parsed.sweep_string_iterator()]

    def launch(self, config_name: str, overrides: Sequence[str], job: Callable[[DictConfig], Result]) -> list[Result]:
        """Call `job` through the configured launcher, once for each combination of the overrides."""
        version.setbase("1.3")
        batches = self._hydra.multirun(config_name, job, list(overrides))
        return [returned.return_value for batch in batches for returned in batch]
