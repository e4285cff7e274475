"""Advice on rollouts that go stale or run out of time. Both cautions and findings give it."""

from collections.abc import Sequence

from pipeline.config.policy import Policy
from pipeline.vocabulary import code_of
from pipeline.wording import setting


def advice_on_stale(policy: Policy) -> str:
    """What to do about rollouts that are stale, cancelled or off policy."""
    advice = "Give the sampler more capacity, or let it keep rollouts for more steps."
    if policy.staleness.max_lag is not None:
        advice += " A higher staleness.max_lag admits older ones."
    return advice


def advice_on_timeouts(policy: Policy) -> str:
    """What to do when most rollouts run out of time."""
    advice = "Raise the time limit, or look for a slow sandbox or inference server."
    if policy.train_on_timeout:
        return f"{advice} As it is, they train as reward 0; train_on_timeout=false leaves them out."
    return f"{advice} If the model itself is slow, train_on_timeout=true trains them at 0."


def _settings_that_keep_grades(reasons: Sequence[str | None], policy: Policy, *, all_graded: bool) -> list[str]:
    ending_when = policy.input.ending_when
    known = [reason for reason in reasons if reason is not None]
    if all_graded and "timeout" not in ending_when:
        return [setting(f"+input.endings.{code}", "done") for code in dict.fromkeys(map(code_of, known))]
    # A timeout with no grade has to stay one: as a finished rollout, it would be a failure.
    quoted = ", ".join("'" + reason.replace("'", "''") + "'" for reason in known)
    is_timeout = [f"termination_reason in ({quoted})"] if known else []
    settings = []
    if "timeout" in ending_when:
        is_timeout.append(f"({ending_when['timeout']})")
        settings.append(setting("input.ending_when.timeout", f"({ending_when['timeout']}) and reward is null"))
    either = is_timeout[0] if len(is_timeout) == 1 else f"({' or '.join(is_timeout)})"
    is_done = f"reward is not null and {either}"
    if "done" in ending_when:
        is_done = f"({ending_when['done']}) or ({is_done})"
    return [*settings, setting("input.ending_when.done", is_done)]


def advice_on_solved_timeouts(reasons: Sequence[str | None], policy: Policy, *, all_graded: bool) -> str:
    """The settings by which timeouts with these reasons keep their grades. `all_graded` says that each has one."""
    settings = " ".join(_settings_that_keep_grades(reasons, policy, all_graded=all_graded))
    return f"If a grade stands when time runs out, {settings} keeps it."
