"""A run's charts, as numbers for the templates to draw. They hold aggregates, so a page doesn't grow with its run."""
