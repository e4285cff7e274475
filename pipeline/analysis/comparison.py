"""Runs side by side, from their manifests alone."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.runs.manifest import Manifest
from pipeline.vocabulary import Status

HEADLINES = ("status", "admitted", "share", "groups", "with contrast", "batches", "failures", "mean reward")
# Settings whose entries the user names. Each is one value.
_MAPS = ("input.columns", "input.endings", "reward.weights")
_NO_EFFECT_ON_RESULTS = ("output.dir", "output.overwrite", "engine", "workers", "ray.address")


@dataclass(frozen=True)
class Headlines:
    """The figures by which runs are compared."""

    status: Status
    admitted: int
    # Of all records.
    share: float
    groups: int
    # Admitted groups whose rewards differ. A record with no task is in no such group.
    groups_with_contrast: int
    batches: int
    failures: int
    mean_reward: float | None

    def cells(self) -> list[str]:
        """The figures as text, in the order of `HEADLINES`."""
        counts = (self.groups, self.groups_with_contrast, self.batches, self.failures)
        mean = "-" if self.mean_reward is None else f"{self.mean_reward:.3f}"
        return [self.status, f"{self.admitted:,}", f"{self.share:.1%}", *(f"{count:,}" for count in counts), mean]


def headlines(manifest: Manifest) -> Headlines:
    """One run's headline figures."""
    without_contrast = ("no_contrast", "all_alone", "ungrouped")
    flat_groups = sum(caution.count for caution in manifest.cautions if caution.code in without_contrast)
    return Headlines(
        status=manifest.status,
        admitted=manifest.admitted,
        share=manifest.admitted / max(manifest.records, 1),
        groups=manifest.groups,
        groups_with_contrast=max(manifest.groups - flat_groups, 0),
        batches=manifest.batches,
        failures=manifest.failures,
        mean_reward=manifest.mean_training_reward,
    )


def _leaves(section: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in section.items():
        key = prefix + name
        if isinstance(value, dict) and key not in _MAPS:
            yield from _leaves(value, f"{key}.")
        else:
            yield key, value


def flat_settings(manifest: Manifest) -> dict[str, object]:
    """A run's effective settings by their dotted keys. Each of the user's rules and penalty terms has its own."""
    return dict(_leaves(manifest.config, ""))


def differing_settings(manifests: Sequence[Manifest]) -> dict[str, list[object]]:
    """Each setting whose effective value differs between these runs, with its value in each."""
    settings = [flat_settings(manifest) for manifest in manifests]
    keys = dict.fromkeys(key for each in settings for key in each if key not in _NO_EFFECT_ON_RESULTS)
    values = {key: [each.get(key) for each in settings] for key in keys}
    return {key: found for key, found in values.items() if any(value != found[0] for value in found)}


def setting_text(value: object) -> str:
    """A setting's value as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def swept_values(manifests: Sequence[Manifest]) -> dict[str, list[str]]:
    """Each setting that a sweep varies, with its value in each job as it was typed.

    Jobs that don't all record the same swept settings, as in format 1, give the effective values that differ.
    """
    keys = manifests[0].swept.keys()
    if keys and all(manifest.swept.keys() == keys for manifest in manifests):
        return {key: [manifest.swept[key] for manifest in manifests] for key in keys}
    return {key: list(map(setting_text, values)) for key, values in differing_settings(manifests).items()}
