"""Recognising later copies of judged records, without reading the decisions of every earlier run.

Each run stores a 128-bit hash of the identity of every record that it judged: all the first halves in ascending
order, then the second halves in the same order. A call reads 8 bytes for each earlier record, and little else.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from pipeline import storage
from pipeline.runs.folder import RunFolder, damage_in
from pipeline.runs.manifest import StoredFile
from pipeline.runs.series.folder import REQUESTS_AT_ONCE
from pipeline.stages.columns import slices
from pipeline.stages.decisions import decided_as
from pipeline.stages.duplicates import identity_fields

# One row for each record, with the two halves of its hash.
Hashes = NDArray[np.uint64]

_HALF = np.dtype("<u8")
_HASHES_PER_READ = 1 << 18
_LOCAL_READERS = 2


def _has_identity(records: pl.DataFrame) -> pl.Series:
    if "trajectory_id" not in records:
        return pl.repeat(False, records.height, eager=True)
    is_usable = pl.col("trajectory_id").is_not_null() & ~decided_as("invalid")
    return records.select(is_usable).to_series()


def _hashes(records: pl.DataFrame) -> Hashes:
    """Polars' own hash would be faster, but it changes between its versions."""
    parts = [field.cast(pl.String).fill_null("") for field in identity_fields(records)]
    text = pl.concat_str(parts, separator="\0").cast(pl.Binary)
    digests = b"".join(
        b"".join(map(xxhash.xxh3_128_digest, part.select(text).to_series().to_list())) for part in slices(records)
    )
    return np.frombuffer(digests, _HALF).reshape(-1, 2)


def write_identities(final: pl.DataFrame, path: str) -> StoredFile:
    """Store the identities of the records that a run has judged."""
    judged = final.filter(_has_identity(final), ~decided_as("duplicate"))
    hashes = _hashes(judged) if judged.height else np.empty((0, 2), _HALF)
    order = np.argsort(hashes[:, 0])
    with storage.open_write(path) as file:
        file.write(hashes[order, 0].tobytes())
        file.write(hashes[order, 1].tobytes())
    return StoredFile.at(path, len(hashes))


class _Search:
    """Looks for some hashes in the runs' files. A table of their leading bits rules out nearly all that is read."""

    def __init__(self, wanted: Hashes) -> None:
        self._order = np.argsort(wanted[:, 0])
        self._firsts = wanted[self._order, 0]
        self._seconds = wanted[self._order, 1]
        bits = min(len(wanted).bit_length() + 7, 27)
        self._shift = np.uint64(64 - bits)
        self._may_be_wanted = np.zeros(1 << bits, dtype=bool)
        self._may_be_wanted[self._firsts >> self._shift] = True

    def _matches(self, firsts: Hashes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The positions of equal first halves: among these, and among the wanted ones."""
        candidates = np.flatnonzero(self._may_be_wanted.take((firsts >> self._shift).view(np.int64)))
        places = np.searchsorted(self._firsts, firsts[candidates]).clip(max=len(self._firsts) - 1)
        is_equal = self._firsts[places] == firsts[candidates]
        return candidates[is_equal], places[is_equal]

    def found_in(self, run: RunFolder) -> list[int]:
        """The positions of those wanted hashes that a run has stored."""
        stored = run.manifest.in_series.identities
        found: list[int] = []
        with damage_in([run]), storage.open_raw(f"{run.path}/series/{stored.name}") as file:

            def read(start: int, count: int) -> Hashes:
                halves = np.empty(count, _HALF)
                if not storage.read_exactly(file, start * _HALF.itemsize, halves.data.cast("B")):
                    raise run.damaged(f"series/{stored.name} is cut off")
                return halves

            for start in range(0, stored.records, _HASHES_PER_READ):
                count = min(_HASHES_PER_READ, stored.records - start)
                here, wanted = self._matches(read(start, count))
                if len(here):
                    is_equal = read(stored.records + start, count)[here] == self._seconds[wanted]
                    found += self._order[wanted[is_equal]].tolist()
        return found


def mark_later_copies(records: pl.DataFrame, is_candidate: pl.Series, runs: Sequence[RunFolder]) -> pl.DataFrame:
    """Decide `duplicate` for each candidate whose identity one of these runs has judged."""
    positions = (is_candidate & _has_identity(records)).arg_true()
    if not runs or positions.is_empty():
        return records
    distinct, places = np.unique(_hashes(records[positions]).view(f"V{2 * _HALF.itemsize}"), return_inverse=True)
    search = _Search(distinct.view(_HALF).reshape(-1, 2))
    judged_in = np.full(len(distinct), -1)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if storage.is_remote(runs[0].path) else _LOCAL_READERS) as readers:
        for number, found in enumerate(readers.map(search.found_in, runs)):
            judged_in[found] = number
    copies = pl.DataFrame({"position": positions, "run": judged_in[places.ravel()]}).filter(pl.col("run") >= 0)
    if copies.is_empty():
        return records
    reasons = copies.select(pl.format("Run {} of this series has judged an earlier copy.", "run")).to_series()
    details = records.get_column("detail", default=reasons.clear(records.height))
    return records.with_columns(
        decision=records["decision"].clone().scatter(copies["position"], "duplicate"),
        detail=details.clone().scatter(copies["position"], reasons),
    )
