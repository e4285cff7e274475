"""One module for each check. See `pipeline.analysis.findings`."""
