"""Assigns each piece of per-wave state a register, some lanes or a scratch slot for the whole wave."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

from cdna.isa import registers
from cdna.isa.registers import AGPR0, VGPR0
from patcher.manifest import Home, RegisterSource
from patcher.plan.frame import ScratchFrame
from patcher.plan.register_pool import RegisterPool
from patcher.probes import Tuple, vgprs
from patcher.refusals import CannotPatch, Reason

# Scalar state that gets no SGPRs shares the lanes of this piece of vector state.
LANES = "__lanes"
LANE_COUNT = 64


@dataclass(frozen=True)
class Homes:
    by_name: Mapping[str, Home]
    registers: int
    lanes: int  # how many of LANES are taken
    scratch: int  # bytes at the start of the spill area
    sources: frozenset[RegisterSource]


def find_homes(
    state: Mapping[str, Tuple], hot: Set[str], pool: RegisterPool, frame: ScratchFrame, blocked: int
) -> Homes:
    """Homes are registers that neither the kernel nor `blocked` has, or scratch. `hot` state goes first."""
    blocked |= pool.touched
    homes: dict[str, Home] = {}
    sources = set()
    taken = scratch = lanes = 0
    in_lanes: dict[str, int] = {}

    def in_registers(name: str, file: int, wanted: Tuple) -> bool:
        nonlocal taken
        first = pool.take(file, wanted.count, wanted.alignment, blocked | taken)
        if first is not None:
            homes[name] = Home(name, wanted.count, first)
            taken |= registers.span(first, wanted.count)
        return first is not None

    spills = pool.force in (RegisterSource.SPARE, RegisterSource.SCRATCH)
    in_turn = sorted(state.items(), key=lambda item: (item[0] not in hot, -item[1].count))
    for name, wanted in in_turn:
        if not wanted.vector and (spills or not in_registers(name, 0, wanted)):
            in_lanes[name] = lanes
            lanes += wanted.count
    if lanes > LANE_COUNT:
        raise CannotPatch(Reason.STATE_LANES)
    vectors = [(LANES, vgprs(1))] * bool(lanes) + [item for item in in_turn if item[1].vector]
    for name, wanted in vectors:
        if not spills and in_registers(name, VGPR0, wanted):
            continue
        if pool.force is not RegisterSource.SCRATCH and in_registers(name, AGPR0, wanted):
            sources.add(RegisterSource.SPARE)
            continue
        homes[name] = Home(name, wanted.count, scratch=frame.offset + scratch)
        scratch += 4 * wanted.count
        frame.reserve(scratch)
        sources.add(RegisterSource.SCRATCH)
    for name, lane in in_lanes.items():
        homes[name] = Home(name, state[name].count, homes[LANES].register, homes[LANES].scratch, lane)
        if homes[LANES].scratch is None:
            sources.add(RegisterSource.SPARE)
    return Homes(homes, taken, lanes, scratch, frozenset(sources))
