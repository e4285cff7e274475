"""`admit view`: a local web server that leads from a run's counts to its records and their conversations."""
