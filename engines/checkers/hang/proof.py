"""Proves from traces that no resident wave can ever end.

All traces start at one moment. Each wave that runs must repeat one loop throughout. The instructions that
its branches and the addresses of its stores depend on must give the same results every time, and no store
of any wave may change the memory that they read. By induction, the loops then never end. What they do not
depend on, such as a count of tries, is free to change. So is a wave's scratch within a lap, like a register,
and so is the length of a pause.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate, groupby, islice
from typing import NamedTuple

from cdna.emulator.core.layout import FIRST_SCALAR
from cdna.emulator.memory import DeviceMemory
from cdna.emulator.observer import KernelCode
from cdna.emulator.registers import RegisterFile
from cdna.emulator.state import ALL_LANES
from cdna.emulator.steps import crosses_lanes
from cdna.isa import Flow, Instruction, access_of, registers
from cdna.isa.memory import MemoryOperation, Queue
from engines.checkers.hang.pauses import PAUSE, Pause, find_pauses

_REPEATS = 3
_WRITING = (MemoryOperation.STORE, MemoryOperation.ATOMIC)
_OUTSIDE_INFLUENCE = ("s_memtime", "s_memrealtime", PAUSE)


class TraceEntry(NamedTuple):
    """As trace.Traced."""

    site: int
    lanes: int
    digest: int
    low: int
    high: int
    changed: int
    opaque: int
    elided: int


@dataclass(frozen=True)
class Proof:
    sites: list[int]  # for each trace, the load that the wave polls with, or else its last branch
    polled: tuple[range, ...]  # the global memory that the loops read, in order
    lanes_contend: bool  # several lanes of a wave spin with an atomic on one address


@dataclass
class _Loop:
    trace: list[TraceEntry]
    period: int
    instructions: list[Instruction]
    decisive: set[int] = field(default_factory=set)  # positions in the loop
    aimed: frozenset[int] = frozenset()  # of the stores whose addresses must not wander

    @property
    def polls(self) -> list[int]:
        reaching = (at for at in self.decisive if self.trace[at].high)
        return [at for at in reaching if self.instructions[at].writes or _loads_to_lds(self.instructions[at])]

    @property
    def stores(self) -> list[int]:
        accesses = ((at, access) for at, each in enumerate(self.instructions) if (access := access_of(each)))
        return [at for at, access in accesses if access.operation in _WRITING or access.to_lds]


def prove(
    traces: Sequence[Callable[[], list[TraceEntry]]], program: KernelCode, memory: DeviceMemory
) -> Proof | None:
    """`traces` are those of all waves that are not at a barrier throughout; each is read only if needed."""
    loops = []
    is_tools = cache(lambda address: bool((block := memory.find(address)) and block.tool))
    for read in traces:
        loop = _steady_loop(read(), program, is_tools)
        if loop is None:
            return None
        loops.append(loop)
    growing = True
    while growing:
        growing = False
        polled = {(loop.trace[at].low, loop.trace[at].high) for loop in loops for at in loop.polls}
        is_polled = _overlap_test(sorted(polled))
        for loop in loops:
            stores = {at for at in loop.stores if any(map(is_polled, loop.trace[at :: loop.period]))}
            if stores - loop.decisive:
                loop.decisive |= stores
                growing = True
                if not _settle(loop, program.file):
                    return None
    blocks = [block for low, _ in polled if (block := memory.find(low))]
    if any(block.external for block in blocks):
        return None
    ranges = tuple(range(low, high) for low, high in sorted(polled) if memory.find(low))
    return Proof([_stuck_at(loop) for loop in loops], ranges, any(map(_lanes_contend, loops)))


def _overlap_test(ranges: list[tuple[int, int]]) -> Callable[[TraceEntry], bool]:
    lows, reaches = [low for low, _ in ranges], [0, *accumulate((high for _, high in ranges), max)]
    return lambda entry: reaches[bisect_left(lows, entry.high)] > entry.low


def _steady_loop(
    trace: list[TraceEntry], program: KernelCode, is_tools: Callable[[int], bool]
) -> _Loop | None:
    """Takes the trace as it is, or else with as many pauses left out as the loop does not depend on."""
    loop = _find_loop(trace, [], program, is_tools)
    if loop and _settle(loop, program.file):
        return loop
    pauses = find_pauses((entry.site for entry in trace), program.instructions)
    while pauses and (loop := _find_loop(trace, pauses, program, is_tools)):
        if _settle(loop, program.file):
            return loop
        needed = {loop.instructions[at] for at in loop.decisive}
        if not any(pause.stand_in in needed for pause in pauses):
            break
        pauses = [pause for pause in pauses if pause.stand_in not in needed]
    return None


def _find_loop(
    whole: list[TraceEntry], pauses: list[Pause], program: KernelCode, is_tools: Callable[[int], bool]
) -> _Loop | None:
    # One entry stands for each run through a pause. Its site is the pause's index, inverted.
    stand_ins = {
        site: TraceEntry(~index, ALL_LANES, 0, 0, 0, 0, 0, 0)
        for index, pause in enumerate(pauses)
        for site in pause.sites
    }
    trace = [
        key or entry
        for key, run in groupby(whole, lambda entry: stand_ins.get(entry.site))
        for entry in islice(run, 1 if key else None)
    ]
    if any(entry.opaque for entry in whole) or any(entry.elided for entry in trace):
        return None
    shapes = [
        each.site if each.high and is_tools(each.low) else (each.site, each.lanes, each.low, each.high)
        for each in trace
    ]
    period = _shortest_period(shapes)
    if period * _REPEATS > len(trace):
        return None
    sites = (entry.site for entry in trace[:period])
    loop = _Loop(
        trace, period, [pauses[~site].stand_in if site < 0 else program.instructions[site] for site in sites]
    )
    for at, instruction in enumerate(loop.instructions):
        if instruction.mnemonic == "s_sendmsg":  # the host may answer
            return None
        if instruction.flow is not Flow.NEXT or instruction.writes & registers.MODE_MASK:
            loop.decisive.add(at)
    loop.aimed = frozenset(at for at in loop.stores if not is_tools(trace[at].low))
    return loop


def _shortest_period(items: Sequence[object]) -> int:
    """By the failure function of Knuth, Morris and Pratt."""
    borders = [0] * len(items)
    for at in range(1, len(items)):
        length = borders[at - 1]
        while length and items[at] != items[length]:
            length = borders[length - 1]
        borders[at] = length + (items[at] == items[length])
    return len(items) - borders[-1]


def _settle(loop: _Loop, file: RegisterFile) -> bool:
    """Adds all that the decisive instructions depend on; false if any of them does not repeat itself."""
    body = tuple(zip(loop.instructions, (entry.lanes for entry in loop.trace), strict=False))
    loop.decisive |= _dependencies(body, frozenset(loop.decisive), loop.aimed, file)
    for at in loop.decisive:
        instances = loop.trace[at :: loop.period]
        if len({(entry.digest, entry.low, entry.high) for entry in instances}) > 1:
            return False
        if any(entry.changed for entry in instances) or loop.instructions[at].mnemonic in _OUTSIDE_INFLUENCE:
            return False
    return True


@lru_cache(maxsize=256)  # most waves spin in the same loop
def _dependencies(
    body: tuple[tuple[Instruction, int], ...],
    roots: frozenset[int],
    aimed: frozenset[int],
    file: RegisterFile,
) -> frozenset[int]:
    """Walks backwards round a loop of instructions and their lanes, until it finds nothing new."""
    decisive = set(roots)
    needed: dict[int, int] = {}  # lanes of registers
    before = None
    while needed != before:
        before = dict(needed)
        for at, (instruction, lanes) in reversed(list(enumerate(body))):
            reach = ALL_LANES if crosses_lanes(instruction) else lanes
            for register in registers.numbers(file.members(instruction.writes)):
                scalar = register >= FIRST_SCALAR
                if needed.get(register, 0) & (ALL_LANES if scalar else reach):
                    decisive.add(at)
                    needed[register] &= 0 if scalar else ~lanes
            reads = instruction.reads if at in decisive else _address_registers(instruction) * (at in aimed)
            for register in registers.numbers(file.members(reads)):
                needed[register] = needed.get(register, 0) | (
                    ALL_LANES if register >= FIRST_SCALAR else reach
                )
    return frozenset(decisive)


def _loads_to_lds(instruction: Instruction) -> bool:
    access = access_of(instruction)
    return access is not None and access.to_lds


def _address_registers(instruction: Instruction) -> int:
    mask = instruction.reads & (registers.EXEC_MASK | registers.M0_MASK)
    for operand in instruction.operands:
        if operand.role in ("vaddr", "saddr", "srsrc", "soffset"):
            mask |= operand.mask
    return mask


def _stuck_at(loop: _Loop) -> int:
    flags = [at for at in loop.polls if _reads_a_flag(loop.instructions[at])]
    return max(loop.trace[at].site for at in flags or loop.polls or loop.decisive)


def _lanes_contend(loop: _Loop) -> bool:
    polls = ((loop.trace[at], access_of(loop.instructions[at])) for at in loop.polls)
    return any(
        access
        and access.atomic
        and access.queue is not Queue.SCALAR
        and entry.lanes.bit_count() > 1
        and entry.high - entry.low == access.width
        for entry, access in polls
    )


def _reads_a_flag(instruction: Instruction) -> bool:
    access = access_of(instruction)
    return access is not None and (
        access.atomic is not None or bool(access.scope) or access.queue is Queue.DS
    )
