"""The decision `withheld`."""

from pipeline.stages.rules.base import Case, Rule
from pipeline.stages.trips import trip_of


class Withheld(Rule):
    """The record was eligible, but too many others failed. `stages.failure_limit` finds where."""

    decision = "withheld"
    order = 300
    meaning = "the failure limit tripped"
    setting = "failure_limit"

    def remedy(self, case: Case) -> str:
        """Raise the limit that it fell under, or withhold only what tripped."""
        run_id = case.record["run_id"]
        environment = case.record["environment"]
        # A run that has a trip of its own is not one of the short runs.
        trip = trip_of(case.trips, run_id, environment, run_is_short=False)
        trip = trip or trip_of(case.trips, run_id, environment, run_is_short=True)
        if trip is not None:
            return f"A higher failure_limit.{trip.rule}. {trip.describe()}"
        return f"failure_limit.on_trip=drop_run, as its own run and environment are sound. {case.trips[0].describe()}"
