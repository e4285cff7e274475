"""Other tools' result files, as Admit records.

These are the names that an importer needs, whether it is a module in `tools/` or comes from another package.
"""

from pipeline.sources.importers.context import ImportContext
from pipeline.sources.importers.listing import Listing
from pipeline.sources.importers.protocol import Importer
from pipeline.sources.importers.rows import Converted, ImportedRow, Unusable, convert_each

__all__ = ["Converted", "ImportContext", "ImportedRow", "Importer", "Listing", "Unusable", "convert_each"]
