"""The plug-in's settings within verl's config, and their fit with verl's own."""

from pathlib import Path
from typing import Literal

from omegaconf import DictConfig, OmegaConf, open_dict
from pydantic import BaseModel, ConfigDict, Field, ImportString, NonNegativeInt, ValidationError

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.integrations.policies import names_an_estimator, with_settings, with_trainer_sizes
from pipeline.wording import setting

SECTION = "trainer.v1.sampler.sampler_kwargs"
AGENT_LOOPS = Path(__file__).with_name("agent_loops.yaml")


class PluginSettings(BaseModel):
    """What the user sets under `trainer.v1.sampler.sampler_kwargs`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    policy: Policy = Field(default_factory=Policy)
    spool: str | None = None
    # Exception classes by their dotted names, such as `builtins.ConnectionError`.
    tool_outages: tuple[ImportString[type[BaseException]], ...] = ()
    max_rejected_groups: NonNegativeInt | Literal["auto"] | None = "auto"

    @classmethod
    def from_config(cls, config: DictConfig) -> "PluginSettings":
        """Read the settings from verl's whole config."""
        try:
            return cls.model_validate(OmegaConf.to_container(OmegaConf.select(config, SECTION), resolve=True))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join([SECTION, *map(str, first["loc"])])
            raise Refused(f"{key}: {first['msg']}. The plug-in's keys are {', '.join(cls.model_fields)}.") from None


def prepare_config(config: DictConfig) -> None:
    """Refuse the verl settings that the plug-in can't honour, and make those that it needs."""
    reward_model = config.reward.reward_model
    if reward_model.enable and not reward_model.enable_resource_pool:
        raise Refused(
            "The gate needs rewards before it picks a batch, and a colocated reward model gives them after. "
            f"Set {setting('reward.reward_model.enable_resource_pool', True)}."
        )
    if OmegaConf.select(config, "algorithm.filter_groups.enable"):
        raise Refused(
            "verl leaves algorithm.filter_groups to a custom sampler. Switch it off, and have the policy filter: "
            f"{setting(f'+{SECTION}.policy.train_on_zero_advantage', False)}"
        )
    if OmegaConf.select(config, "skip.rollout_tq.enable"):
        raise Refused(f"The gate can't judge replayed rollouts. Set {setting('skip.rollout_tq.enable', False)}.")
    agent = config.actor_rollout_ref.rollout.agent
    with open_dict(config):
        # verl fetches prompts in multiples of this, and one rejected group needs one new prompt.
        config.data.gen_batch_size = 1
        agent.agent_loop_config_path = agent.agent_loop_config_path or str(AGENT_LOOPS)


def policy_for(policy: Policy, config: DictConfig, batch_size: int) -> Policy:
    """The policy that the gate applies: the user's, with verl's sizes and, unless it names one, verl's estimator."""
    algorithm = config.algorithm
    if not names_an_estimator(policy):
        policy = with_settings(policy, advantage={"estimator": _verls_estimator(algorithm)})
    if policy.advantage.estimator != "none" and _needs_token_values(algorithm):
        raise Refused(
            "The policy's advantages would replace those from verl's critic or its KL reward. "
            f"Set {setting('algorithm.adv_estimator', 'grpo')} and {setting('algorithm.use_kl_in_reward', False)}, "
            f"or leave advantages to verl with {setting(f'++{SECTION}.policy.advantage.estimator', 'none')}."
        )
    return with_trainer_sizes(
        policy,
        group_size=config.actor_rollout_ref.rollout.n,
        batch_size=batch_size,
        group_setting="actor_rollout_ref.rollout.n",
    )


def _needs_token_values(algorithm: DictConfig) -> bool:
    """Whether verl's advantages rest on values for each token, which a policy never sees."""
    return bool(algorithm.adv_estimator == "gae" or algorithm.use_kl_in_reward)


def _verls_estimator(algorithm: DictConfig) -> str:
    if _needs_token_values(algorithm):
        return "none"
    if algorithm.adv_estimator == "grpo":
        return "grpo" if algorithm.norm_adv_by_std_in_grpo else "dr_grpo"
    if algorithm.adv_estimator == "rloo":
        return "rloo"
    raise Refused(
        f"With algorithm.adv_estimator={algorithm.adv_estimator}, name the policy's estimator, as in "
        f"{setting(f'+{SECTION}.policy.advantage.estimator', 'reinforce')}. "
        "The estimator none leaves advantages to verl."
    )
