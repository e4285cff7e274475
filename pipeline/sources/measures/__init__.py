"""Measures: columns that the first pass works out from a record's payload, which the stages never see.

`records.measure_records` takes dicts and runs without Polars. `tables.measure_table` takes a frame. Both give the token
checks, and a working column for each measure that `tables.with_measures` turns into one policy's own.
"""
