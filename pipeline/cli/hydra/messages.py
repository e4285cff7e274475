"""Hydra's and OmegaConf's errors as one message with a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException
from yaml import YAMLError

from pipeline.errors import Refused, did_you_mean

_CONFIG_ERRORS = (HydraException, MissingConfigException, OmegaConfBaseException, YAMLError, RecursionError, ValueError)


def _describe_missing_file(error: MissingConfigException) -> str:
    name = str(error.missing_cfg_file)
    options = sorted(error.options or ())
    if not options:
        return f"The config {name} was not found. Check its name, and give its folder with --config-dir."
    group, _, choice = name.rpartition("/")
    if choice in options:
        return f"{group}={choice}: Hydra reads only files that end in .yaml. Rename it."
    return f"{group}={choice} doesn't exist.{did_you_mean(choice, options)} Choose from {', '.join(options)}."


def _describe(error: Exception) -> str:
    if isinstance(error, MissingConfigException):
        return _describe_missing_file(error)
    if isinstance(error, RecursionError):
        return "A config includes itself. If yours is called config.yaml and builds on Admit's, give it another name."
    lines = [line.strip() for line in f"{error}\n{error.__cause__ or ''}".splitlines()]
    useful = [line for line in lines if line and not line.startswith(("See http", "object_type"))]
    message = f"The settings can't be read: {' '.join(dict.fromkeys(useful))}"
    if isinstance(error, InterpolationResolutionError | GrammarParseError):
        message += " If ${ in a config file is meant as text, write it as \\${."
    return message


@contextmanager
def refusing_bad_config() -> Iterator[None]:
    """Turn what goes wrong while settings are parsed or composed into `Refused`."""
    try:
        yield
    except Refused:
        raise
    except _CONFIG_ERRORS as error:
        raise Refused(_describe(error)) from None
