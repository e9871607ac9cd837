"""Assigns addresses to groups of code, and displacements to branches.

A branch reaches 128 KiB. One that must go further hops through islands of `s_branch`, which take no
register, leave SCC alone and owe no wait state.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from patcher.refusals import CannotPatch, Reason

_WORD = 4
_REACH = (1 << 15) * _WORD
# Two stretches and the two islands among them must fit in a branch's reach.
_STRETCH = 44 * 1024
_S_BRANCH = bytes.fromhex("000082bf")

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Transfers:
    """One-word branches and calls, each at an offset into one group, to the start of another."""

    groups: Numbers
    offsets: Numbers
    targets: Numbers


@dataclass(frozen=True)
class CodeLayout:
    code: bytearray
    starts: Numbers  # the offset of each group
    islands: tuple[tuple[int, int], ...]  # (offset, size)


def lay_out(code: bytearray, sizes: Numbers, transfers: Transfers) -> CodeLayout:
    """`code` is the groups one after another, and may be changed."""
    starts = sizes.cumsum() - sizes
    if len(code) < _REACH:
        _aim(code, starts[transfers.groups] + transfers.offsets, starts[transfers.targets])
        return CodeLayout(code, starts, ())
    firsts = sorted(set(starts[:-1].searchsorted(np.arange(0, len(code), _STRETCH)).tolist()))
    return _Islands(firsts).lay_out(code, starts, transfers)


class _Islands:
    """Island n stands before stretch n, and has one hop for each group that is reached through it."""

    def __init__(self, firsts: list[int]) -> None:
        self._firsts = firsts  # of each stretch
        self._hops: list[dict[int, int]] = [{} for _ in firsts]

    def lay_out(self, flat: bytearray, starts: Numbers, transfers: Transfers) -> CodeLayout:
        targets = transfers.targets.tolist()
        stretches = map(self._stretch, transfers.groups.tolist())
        relays = list(map(self._route, stretches, targets))
        sizes = [_WORD * (1 + len(hops)) if hops else 0 for hops in self._hops]
        code, islands = bytearray(), []
        for size, (start, stop) in zip(sizes, pairwise([*starts[self._firsts], len(flat)]), strict=True):
            islands.append(len(code))
            code += _S_BRANCH * (size // _WORD) + flat[start:stop]
        starts = starts + np.cumsum(sizes).repeat(np.diff([*self._firsts, len(starts)]))

        def place(island: int | None, target: int) -> int:
            if island is None:
                return int(starts[target])
            return islands[island] + _WORD * self._hops[island][target]

        spans = tuple((at, size) for at, size in zip(islands, sizes, strict=True) if size)
        branches = (starts[transfers.groups] + transfers.offsets).tolist() + [at for at, _ in spans]
        places = [*map(place, relays, targets), *map(sum, spans)]
        for island, hops in enumerate(self._hops):
            branches += [place(island, target) for target in hops]
            places += [place(self._onward(island, target), target) for target in hops]
        _aim(code, np.array(branches, np.int64), np.array(places, np.int64))
        return CodeLayout(code, starts, spans)

    def _stretch(self, group: int) -> int:
        return bisect_right(self._firsts, group) - 1

    def _route(self, stretch: int, target: int) -> int | None:
        """The first island on the way, which is given a hop, as are all that follow."""
        first = island = self._next(stretch, target)
        while island is not None and target not in self._hops[island]:
            self._hops[island][target] = 1 + len(self._hops[island])
            island = self._onward(island, target)
        return first

    def _next(self, stretch: int, target: int) -> int | None:
        """The furthest island that is surely in reach from a stretch; None if the target is."""
        distance = self._stretch(target) - stretch
        if abs(distance) <= 1:
            return None
        return stretch + 2 if distance > 0 else stretch - 1

    def _onward(self, island: int, target: int) -> int | None:
        return self._next(island if self._stretch(target) >= island else island - 1, target)


def _aim(code: bytearray, branches: Numbers, targets: Numbers) -> None:
    """The low half of every branch's and call's word is its displacement, in words."""
    displacements = targets - branches - _WORD
    if ((displacements < -_REACH) | (displacements >= _REACH)).any():
        raise CannotPatch(Reason.FAR_BRANCHES)
    np.frombuffer(code, "<i2")[branches // 2] = displacements // _WORD
