"""What an importer is."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from pipeline.sources.files import InputFile
from pipeline.sources.importers.context import ImportContext
from pipeline.sources.importers.listing import Listing
from pipeline.sources.importers.rows import ImportedRow
from pipeline.vocabulary import Record


@runtime_checkable
class Importer(Protocol):
    """Reads one tool's result files. Subclass it: only `name`, `recognises` and `read` have no default.

    What `read` gives must depend only on the file, its hints and the companion files that it asks the context for,
    because a file is read again whenever one of its records is fetched.
    """

    # Its value of `input.format`.
    name: str
    # Extensions of the tool's own, without the dot, whose files are read as JSON unless `opens_itself`.
    extensions: tuple[str, ...] = ()
    # Where a file that is one object has its records. Those are parsed one at a time, by `rows.items_of`.
    record_lists: tuple[str, ...] = ()
    # A record with a `termination_reason` is taken for one of Admit's own, unless its tool writes that field too.
    writes_termination_reason: bool = False

    def recognises(self, first: Record) -> bool:
        """Whether one of a file's first objects shows that this tool wrote the file."""

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """The records of one file. This runs in a worker process."""

    def select(self, listing: Listing) -> None:
        """Look over the whole input before any file is read, to pass over side files and to give files hints."""
        return

    def opens_itself(self, file: InputFile) -> bool:
        """Whether a file is known by its name to be this tool's, and not JSON, so that `read` has to open it."""
        return False

    def holds_one_rollout(self, file: InputFile) -> bool:
        """Whether a cut-off file was one rollout of this tool's, and so costs one record and not the run."""
        return False

    def is_global_id(self, trajectory_id: str) -> bool:
        """Whether an id is unique in the world, so that any two records with it are copies."""
        return False
