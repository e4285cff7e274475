"""The decision `admitted`."""

from pipeline.stages.rules.base import Case, Rule


class Admitted(Rule):
    """No rule left the record out."""

    decision = "admitted"
    order = 600
    meaning = "trains"

    def remedy(self, case: Case) -> str:
        """What would leave it out."""
        if case.record["included"]:
            return f"{case.policy.including_flag(case.record['ending'])}=false would leave it out."
        if case.record["advantage"] == 0 and case.group_is_flat:
            return "train_on_zero_advantage=false would leave its group out."
        return "A filter (rules, where, staleness.max_lag) would leave it out; no train_on_* flag would."
