"""Writing and reading a gate's state file."""

import os
from pathlib import Path

import msgspec

from pipeline.errors import Refused
from pipeline.live.gate.format_1 import from_format_1
from pipeline.live.gate.state import FORMAT_VERSION, GateState
from pipeline.sources.json.text import parse
from pipeline.storage import refuse_url
from pipeline.storage.atomic import flush, written_aside


def write_state(state: GateState, path: str | os.PathLike[str]) -> None:
    """Write the file whole or not at all."""
    refuse_url(path)
    with written_aside(Path(path)) as aside:
        aside.write_bytes(msgspec.json.encode(state))
        flush(aside)


def read_state(path: str | os.PathLike[str]) -> GateState:
    """A state of any format so far. Damage shows as ValueError, LookupError or TypeError."""
    refuse_url(path)
    stored = parse(Path(path).read_bytes())
    version = stored["format_version"]
    if version > FORMAT_VERSION:
        raise Refused(f"{path} is from a newer Admit, with format {version}. Upgrade Admit.")
    return from_format_1(stored) if version == 1 else msgspec.convert(stored, GateState)
