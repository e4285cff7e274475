"""Series: `output.incremental=true`, under which each call adds one run for what is new.

A series has no state outside its runs. Each run's manifest says how far it read the files that it touched, and its
`series/` folder holds what the next call needs. Committing a run therefore also commits the series, in one step.
"""
