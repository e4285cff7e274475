"""A run's `key`, by which a repeated command knows that its run is already there."""

import json
from collections.abc import Mapping, Sequence

import xxhash

from pipeline.config.functions import source_digest
from pipeline.config.settings import Settings
from pipeline.runs.manifest import FORMAT_VERSION, InputEntry


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same on every machine."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def code_digests(settings: Settings) -> dict[str, str]:
    """A hash of the source of each of the user's functions, by its name."""
    return {name: source_digest(name) for name in settings.functions}


def run_key(
    settings: Settings,
    inputs: Sequence[InputEntry],
    dependencies: Mapping[str, str],
    format_version: int = FORMAT_VERSION,
) -> str:
    """Equal for two runs exactly when their settings, their input, what else they depend on and their format are."""
    names = [entry.path if settings.input.path_fields else entry.source for entry in inputs]
    parts: list[object] = [settings.result_settings(), names, [entry.fingerprint for entry in inputs]]
    # A name at or above input.path is in no `source`, yet it can give the records a field.
    from_paths = [entry.folder_fields for entry in inputs]
    # Format 1 knew none of these. Where they are empty, the key must be the one that it stored.
    if format_version > 1 or dependencies or any(from_paths):
        parts += [dependencies, from_paths, format_version]
    return digest(*parts)
