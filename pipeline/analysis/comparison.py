"""Runs side by side, from their manifests alone."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.runs.manifest import Manifest

HEADLINES = ("status", "admitted", "share", "groups", "no contrast", "batches", "failures", "mean reward")
_MAPS = ("input.columns", "input.endings", "reward.weights")
_NO_EFFECT_ON_RESULTS = ("output.dir", "output.overwrite", "engine", "workers", "ray.address")


def headlines(manifest: Manifest) -> tuple[str, ...]:
    admitted, mean = manifest["decisions"].get("admitted", 0), manifest["mean_training_reward"]
    flat = sum(caution["count"] for caution in manifest["cautions"] if caution["code"] in ("no_contrast", "all_alone"))
    return (
        manifest["status"],
        f"{admitted:,}",
        f"{admitted / max(manifest['records'], 1):.1%}",
        *(f"{count:,}" for count in (manifest["groups"], flat, manifest["batches"], manifest["failures"])),
        "-" if mean is None else f"{mean:.3f}",
    )


def flat_settings(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict) and prefix + name not in _MAPS:
            yield from flat_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def differing_settings(manifests: Sequence[Manifest]) -> dict[str, list[Any]]:
    """Each setting whose effective value differs between these runs, with its value in each."""
    settings = [dict(flat_settings(manifest["config"])) for manifest in manifests]
    keys = dict.fromkeys(key for each in settings for key in each if key not in _NO_EFFECT_ON_RESULTS)
    values = {key: [each.get(key) for each in settings] for key in keys}
    return {key: found for key, found in values.items() if any(value != found[0] for value in found)}
