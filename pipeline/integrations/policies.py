"""Fitting a user's policy to a trainer, which already has its own group size, batch size and advantage settings."""

from collections.abc import Mapping

from pipeline.config.policy import Policy
from pipeline.errors import Refused


def with_settings(policy: Policy, **sections: Mapping[str, object]) -> Policy:
    """A copy of the policy with some settings changed, as in `with_settings(policy, groups={"size": 8})`."""
    given = policy.model_dump(exclude_unset=True)
    for name, settings in sections.items():
        given[name] = {**given.get(name, {}), **settings}
    return Policy.model_validate(given)


def names_an_estimator(policy: Policy) -> bool:
    """Whether the user chose the estimator. If not, the trainer's own advantage settings choose it."""
    return "estimator" in policy.advantage.model_fields_set


def with_trainer_sizes(policy: Policy, *, group_size: int, batch_size: int, group_setting: str) -> Policy:
    """The policy with the trainer's groups and batches. `group_setting` is the trainer's name for the group size."""
    if policy.groups.size not in (None, group_size):
        raise Refused(
            f"The policy has groups.size={policy.groups.size}, but {group_setting} is {group_size}. "
            "Leave groups.size unset: the plug-in takes it from the trainer."
        )
    if policy.groups.smallest > group_size:
        raise Refused(
            f"groups.min_size ({policy.groups.min_size}) can't exceed {group_setting} ({group_size}). Lower it."
        )
    for setting, value in (("groups.by", policy.groups.by), ("batch.max_tokens", policy.batch.max_tokens)):
        if value is not None:
            raise Refused(f"The trainer makes the groups and batches, so {setting} can't apply. Leave it unset.")
    return with_settings(
        policy,
        groups={"size": group_size},
        batch={"size": batch_size, "drop_last": False},
        # A plug-in gives each rollout an id of its own, so there are no copies to look for.
        input={"on_conflict": "keep_all"},
    )
