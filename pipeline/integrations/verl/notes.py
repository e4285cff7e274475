"""Notes from the agent loops to the sampler. verl keeps no row for a rollout that crashed, but its note survives."""

from collections.abc import Collection
from dataclasses import asdict, dataclass

import transfer_queue

# A TransferQueue partition of our own, in which each note is the tag of a key without data.
_PARTITION = "admit"


@dataclass(frozen=True)
class Note:
    """How a rollout ended, and which task it was for."""

    termination_reason: str
    error: str | None
    task_id: str | None
    environment: str | None


async def leave_note(rollout_id: str, note: Note) -> None:
    """Store a note for the rollout `<uid>_<session>`."""
    await transfer_queue.async_kv_put(key=rollout_id, partition_id=_PARTITION, tag=asdict(note))


def take_notes(uids: Collection[str]) -> dict[str, Note]:
    """Remove the notes of these groups, and return them by rollout."""
    tags = (transfer_queue.kv_list(_PARTITION) or {}).get(_PARTITION, {})
    notes = {key: Note(**tag) for key, tag in tags.items() if key.rpartition("_")[0] in uids}
    if notes:
        transfer_queue.kv_clear(keys=list(notes), partition_id=_PARTITION)
    return notes
