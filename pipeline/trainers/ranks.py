"""Dividing a batch among ranks. Every rank works out the same division on its own."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from pipeline.errors import Refused

_CLOSE_ENOUGH = 0.01


def check_rank(rank: Any, world_size: Any) -> None:
    if not (isinstance(rank, Integral) and isinstance(world_size, Integral) and 0 <= int(rank) < int(world_size)):
        raise Refused(f"rank={rank!r} with world_size={world_size!r}: ranks are integers from 0 to world_size - 1.")


def _even_out(shares: list[list[int]], weights: Sequence[int]) -> None:
    """Swap parts between the heaviest or lightest share and another for as long as that brings them closer."""
    for _ in weights:
        loads = [sum(weights[part] for part in share) for share in shares]
        if max(loads) - min(loads) <= _CLOSE_ENOUGH * min(loads):
            return
        heaviest, lightest, ranks = loads.index(max(loads)), loads.index(min(loads)), range(len(shares))
        gain, heavy, light, one, other = max(
            ((moved := weights[one] - weights[other]) * (loads[heavy] - loads[light] - moved), heavy, light, one, other)
            for heavy, light in {*((heaviest, rank) for rank in ranks), *((rank, lightest) for rank in ranks)}
            for one in shares[heavy]
            for other in shares[light]
        )
        if gain <= 0:
            return
        shares[heavy][shares[heavy].index(one)], shares[light][shares[light].index(other)] = other, one


def share_of(groups: Sequence[int], tokens: Sequence[int], rank: int, world_size: int) -> list[int]:
    """The positions of one rank's records, given each record's group and length."""
    check_rank(rank, world_size)
    members: dict[int, list[int]] = {}
    for position, group in enumerate(groups):
        members.setdefault(group, []).append(position)
    parts = list(members.values()) if len(members) >= world_size else [[position] for position in range(len(groups))]
    weights = [sum(max(tokens[position], 1) for position in part) for part in parts]
    shares: list[list[int]] = [[] for _ in range(world_size)]
    loads = [0] * world_size
    for part in sorted(range(len(parts)), key=lambda part: -weights[part]):
        lightest = loads.index(min(loads))
        shares[lightest].append(part)
        loads[lightest] += weights[part]
    if len(parts) > world_size:
        _even_out(shares, weights)
    return sorted(position for part in shares[rank] for position in parts[part])
