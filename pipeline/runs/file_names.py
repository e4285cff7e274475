"""The names of the files in a run's subfolders."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileNames:
    """Names for the numbered files of one folder. They sort in the order of their numbers."""

    folder: str
    # Tells this run's files from those of any other.
    tag: str

    def path(self, number: int, extension: str) -> str:
        """The path of the file with this number."""
        return f"{self.folder}/part-{number:06}-{self.tag}.{extension}"
