"""Finds the stretches of a spin loop that only pass time, such as a back-off or a wait for the clock.

A pause is the code that one branch controls, up to the place where all its paths meet again, if that code
touches no memory. How long it runs may differ from lap to lap. That cannot end the outer loop unless the
pause writes a register that the loop's exit depends on.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from cdna.isa import Flow, Instruction, access_of, registers

PAUSE = "pause"  # the mnemonic of what stands for one in a trace
_LONGEST = 96  # instructions


@dataclass(frozen=True)
class Pause:
    sites: frozenset[int]
    stand_in: Instruction  # it writes all that the pause does, with values that cannot be known


def find_pauses(sites: Iterable[int], instructions: Mapping[int, Instruction]) -> list[Pause]:
    """Those of the branches among `sites`, the smallest first."""
    branches = (site for site in sorted(set(sites)) if instructions[site].flow is Flow.BRANCH)
    pauses = filter(None, (_pause_of(branch, instructions) for branch in branches))
    return sorted(pauses, key=lambda pause: len(pause.sites))


def _pause_of(branch: int, instructions: Mapping[int, Instruction]) -> Pause | None:
    for join in _reach(branch, None, instructions)[0][1:]:
        sites, is_closed = _reach(branch, join, instructions)
        if is_closed and join in instructions:
            body = [instructions[site] for site in sites if site != join]
            writes = _writes(body, instructions[join])
            stand_in = replace(instructions[branch], mnemonic=PAUSE, flow=Flow.NEXT, reads=0, writes=writes)
            return Pause(frozenset(sites) - {join}, stand_in)
    return None


def _reach(start: int, join: int | None, instructions: Mapping[int, Instruction]) -> tuple[list[int], bool]:
    """The sites from `start` up to `join`, nearest first, and whether every path gets there."""
    sites, is_closed = [start], True
    for site in sites:
        if site == join:
            continue
        instruction = instructions.get(site)
        if instruction is None or not _is_idle(instruction) or len(sites) > _LONGEST:
            is_closed = False
            continue
        following = None if instruction.flow is Flow.JUMP else site + instruction.size
        for successor in (following, instruction.branch_target(site)):
            if successor is not None and successor not in sites:
                sites.append(successor)
    return sites, is_closed


def _is_idle(instruction: Instruction) -> bool:
    if instruction.mnemonic in ("s_memtime", "s_memrealtime"):
        return True
    stays = instruction.flow in (Flow.NEXT, Flow.BRANCH, Flow.JUMP) and instruction.mnemonic != "s_barrier"
    return stays and access_of(instruction) is None and not instruction.writes & registers.MODE_MASK


def _writes(body: list[Instruction], join: Instruction) -> int:
    """A loop that lanes leave one by one collects them in a mask, from which EXEC is restored at its join."""
    writes = 0
    for instruction in body:
        writes |= instruction.writes
    if join.mnemonic == "s_or_b64" and join.writes & registers.EXEC_MASK:
        writes &= ~registers.EXEC_MASK
        for each in body:
            if each.mnemonic == "s_andn2_b64" and each.writes & registers.EXEC_MASK:
                writes &= ~(each["src1"].mask & join.reads)
    return writes
