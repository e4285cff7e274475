"""Dividing a batch among ranks. Every rank works out the same division on its own."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from pipeline.errors import Refused

# Shares are even enough once the heaviest is within this fraction of the lightest.
_EVEN_ENOUGH = 0.01


class _Swap(NamedTuple):
    """An exchange of two parts between two ranks. `gain` grows with how much closer it brings their loads."""

    gain: int
    heavy_rank: int
    light_rank: int
    heavy_part: int
    light_part: int


def check_rank(rank: Any, world_size: Any) -> None:
    """Raise `Refused` unless `rank` is one of `world_size` ranks."""
    if not (isinstance(rank, Integral) and isinstance(world_size, Integral) and 0 <= int(rank) < int(world_size)):
        raise Refused(f"rank={rank!r} with world_size={world_size!r}: ranks are integers from 0 to world_size - 1.")


def share_of(groups: Sequence[int], tokens: Sequence[int], rank: int, world_size: int) -> list[int]:
    """The positions of one rank's records, in order, given each record's group and length.

    The parts that are divided are the groups, or the records if there are fewer groups than ranks.
    """
    members: dict[int, list[int]] = {}
    for position, group in enumerate(groups):
        members.setdefault(group, []).append(position)
    parts = list(members.values()) if len(members) >= world_size else [[position] for position in range(len(groups))]
    weights = [sum(max(tokens[position], 1) for position in part) for part in parts]
    shares = _heaviest_first(weights, world_size)
    if len(parts) > world_size:
        _even_out(shares, weights)
    return sorted(position for part in shares[rank] for position in parts[part])


def _heaviest_first(weights: Sequence[int], world_size: int) -> list[list[int]]:
    """Each rank's parts, when each part in turn, from the heaviest, goes to the rank that has least."""
    shares: list[list[int]] = [[] for _ in range(world_size)]
    loads = [0] * world_size
    for part in sorted(range(len(weights)), key=lambda part: -weights[part]):
        lightest = loads.index(min(loads))
        shares[lightest].append(part)
        loads[lightest] += weights[part]
    return shares


def _even_out(shares: list[list[int]], weights: Sequence[int]) -> None:
    """Swap parts between ranks for as long as that brings their loads closer, at most once for each part."""
    for _ in weights:
        loads = [sum(weights[part] for part in share) for share in shares]
        if max(loads) - min(loads) <= _EVEN_ENOUGH * min(loads):
            return
        swap = _best_swap(shares, weights, loads)
        if swap.gain <= 0:
            return
        heavy_share = shares[swap.heavy_rank]
        light_share = shares[swap.light_rank]
        heavy_share[heavy_share.index(swap.heavy_part)] = swap.light_part
        light_share[light_share.index(swap.light_part)] = swap.heavy_part


def _best_swap(shares: list[list[int]], weights: Sequence[int], loads: list[int]) -> _Swap:
    """Of the swaps that involve the heaviest or the lightest rank, the one that most lowers the loads' variance."""
    heaviest = loads.index(max(loads))
    lightest = loads.index(min(loads))
    pairs = [(heaviest, rank) for rank in range(len(shares))] + [(rank, lightest) for rank in range(len(shares))]
    best = _Swap(0, heaviest, lightest, 0, 0)
    for heavy_rank, light_rank in pairs:
        gap = loads[heavy_rank] - loads[light_rank]
        for heavy_part in shares[heavy_rank] if gap else ():
            for light_part in shares[light_rank]:
                moved = weights[heavy_part] - weights[light_part]
                gain = moved * (gap - moved)
                if gain > best.gain:
                    best = _Swap(gain, heavy_rank, light_rank, heavy_part, light_part)
    return best
