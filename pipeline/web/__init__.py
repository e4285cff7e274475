"""The HTML pages about runs: the one-file report, and the viewer that shares its templates."""
