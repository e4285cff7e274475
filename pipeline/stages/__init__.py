"""The rules: pure functions of a Polars frame and its settings. `decide` puts them in order."""
