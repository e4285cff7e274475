"""The HTML pages about runs."""
