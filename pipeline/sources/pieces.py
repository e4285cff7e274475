"""TRANSITIONAL: now `sources.tasks`."""

from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE, ROW
from pipeline.sources.tasks import FileSummary as Report

__all__ = ["LENGTH", "OFFSET", "REWRITE", "ROW", "Report"]
