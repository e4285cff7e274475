"""What a run's data says is going wrong.

Each module in `checks` has a function `find(database)` that yields its findings.
A new one is found without being listed.
"""

import pkgutil
from importlib import import_module

from polars.exceptions import PolarsError

from pipeline.analysis.database import Database
from pipeline.analysis.findings import checks
from pipeline.analysis.findings.finding import Finding, Severity
from pipeline.runs.folder import damage_in

__all__ = ["Finding", "Severity", "findings"]


def findings(database: Database) -> list[Finding]:
    """Every check's findings on one run, the gravest first."""
    found: list[Finding] = []
    with damage_in([database.run], PolarsError):
        for module in pkgutil.iter_modules(checks.__path__):
            found += import_module(f"{checks.__name__}.{module.name}").find(database)
    return sorted(found, key=lambda finding: finding.severity)
