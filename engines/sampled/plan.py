"""Draws which accesses each wave of a launch watches. The host writes this plan after the watchpoints.

A wave's accesses to a space are cut into *strata*, and it watches one at random in each. In global memory a
stratum is one period long. Two accesses to LDS can race only in one workgroup, so one workgroup in four
watches LDS twice as often, and the others not at all. Each pair of accesses is then as likely to be watched
as at an even rate, and it takes half the samples.

The plan begins with the *steps* of each space. A step has the next gap, negated, the offset of the next step,
1, and a random number. The steps form a cycle, which the waves enter at random places. Then comes the *start*
of each wave: the offset of a step for each space, the sum of its skips in 64 bits, its *skips*, which are the
accesses to each space before the first that it watches, and its `watchpoints.OWN`.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cdna.device import Launch
from cdna.events import Space
from engines.patching.report_buffer import WAVE_BITS
from engines.sampled import watchpoints

DEFAULT_PERIOD = 32

# Later workgroups use the same starts again. So many find, all but once in 3,000 runs, a race of which each
# has just one pair of accesses.
_WORKGROUPS = 1 << 13
WAVES = _WORKGROUPS << WAVE_BITS
_TURNS = 4  # one of so many workgroups watches LDS
_CYCLE = 1 << 12  # steps
_NEVER = (1 << 32) - 1  # as a gap

# A small launch of a kernel with this few sites would often not be watched at all. So the waves of the first
# workgroups watch both spaces, and go through these strata first, as far as they are shorter than the later
# ones.
_SHORT_KERNEL = 8
_WARM_WAVES = 8 << WAVE_BITS
_WARM_STRATA = (*[1] * 12, 2, 4, 8, 16)

_STEP_BYTES = 16
_STEPS = _CYCLE + _WARM_WAVES * len(_WARM_STRATA)  # of one space
STARTS, START_SHIFT = len(Space) * _STEPS * _STEP_BYTES, 5
SKIPS, OWN = 16, 24  # in a start
BYTES = STARTS + (WAVES << START_SHIFT)

_Numbers = NDArray[np.int64]


def plan_at(report_end: int) -> int:
    return report_end + watchpoints.TABLE_BYTES


def plan_for(launch: Launch, report_end: int, seed: int, period: int, counted: Sequence[Space]) -> bytes:
    """`counted` has the space of each site that is watched."""
    workgroups = min(math.prod(launch.workgroups), _WORKGROUPS)
    return _plan(workgroups, report_end, seed, period, frozenset(counted), len(counted) <= _SHORT_KERNEL)


@lru_cache(maxsize=8)
def _plan(
    workgroups: int, report_end: int, seed: int, period: int, spaces: frozenset[Space], is_short: bool
) -> bytes:
    chance, waves = np.random.default_rng(seed % (1 << 64)), workgroups << WAVE_BITS
    tables, steps, skips = [], [], []
    for space in Space:
        takes_turns = space is Space.LDS and period > 1
        stratum = period // 2 if takes_turns else period
        picks, following = chance.integers(stratum, size=_CYCLE), np.roll(np.arange(_CYCLE), -1)
        gaps, step = stratum + picks[following] - picks, chance.integers(_CYCLE, size=waves)
        skip = picks[step]
        if is_short:
            warm = min(waves, _WARM_WAVES)
            sizes = np.minimum(_WARM_STRATA, stratum)
            places = np.cumsum(sizes) - 1 - chance.integers(sizes, size=(warm, len(sizes)))
            own = _CYCLE + np.arange(places.size).reshape(places.shape)
            gaps = np.append(gaps, np.diff(np.column_stack([places, sizes.sum() + skip[:warm]])))
            following = np.append(following, np.column_stack([own[:, 1:], step[:warm]]))
            step[:warm] = own[:, 0]
        if takes_turns:
            skip[~_has_turn(workgroups, seed).repeat(1 << WAVE_BITS)] = _NEVER
        if is_short:
            skip[:_WARM_WAVES] = 0
        elif skip[0] and space is max(spaces, default=None):
            # The first wave watches its first access, so that no launch goes wholly unwatched.
            gaps, following = np.append(gaps, skip[0]), np.append(following, step[0])
            skip[0], step[0] = 0, _CYCLE
        first_step = plan_at(report_end) + space * _STEPS * _STEP_BYTES
        numbers = chance.integers(1 << 32, size=len(gaps))
        table = _packed([-gaps, first_step + following * _STEP_BYTES, 1, numbers])
        tables.append(table.ljust(_STEPS * _STEP_BYTES, b"\0"))
        steps.append(first_step + step * _STEP_BYTES)
        skips.append(skip * (space in spaces))
    own_values = watchpoints.own_values(report_end, np.arange(waves) >> WAVE_BITS)
    return b"".join([*tables, _packed([*steps, np.sum(skips, axis=0), 0, *skips, *own_values])])


def _has_turn(workgroups: int, seed: int) -> NDArray[np.bool_]:
    """Whether each workgroup watches LDS. Of four neighbours one does, in an order that no grid's width
    repeats, and four consecutive seeds give each its turn. All of a smaller launch do.
    """
    workgroup = np.arange(workgroups)
    shuffle = np.random.default_rng(0).integers(_TURNS, size=_WORKGROUPS // _TURNS)[workgroup // _TURNS]
    return np.asarray(((workgroup + shuffle + seed % _TURNS) % _TURNS == 0) | (workgroups < _TURNS))


def _packed(columns: Sequence[_Numbers | int]) -> bytes:
    return np.column_stack(np.broadcast_arrays(*columns)).astype("<u4").tobytes()
