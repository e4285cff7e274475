"""Reading a run's findings."""

from pipeline import open_run
from pipeline.analysis.database import Database
from pipeline.analysis.findings import findings
from pipeline.runs.folder import open_folder


def all_found(run):
    with Database([open_folder(run)]) as database:
        return findings(database)


def found(run):
    return {finding.code: finding for finding in all_found(run)}


def selected(run, finding):
    """The rows of the records that a finding leads to."""
    return open_run(run).sql(f"select row from decisions where {finding.where} order by row")["row"].to_list()
