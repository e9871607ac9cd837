"""Tells an offset that is out of range on purpose from one that was computed wrongly.

Compilers and hand-written kernels switch a lane off by selecting a constant that no range check passes.
An offset that overflowed, or went negative, has no such constant among its sources.
"""

import re
from collections.abc import Iterator

from cdna.emulator.observer import RunningDispatch
from cdna.flow import Graph
from cdna.isa import Instruction
from cdna.isa.arithmetic import constant_of, sources_of
from engines.checkers.original import original_kernel
from engines.sites.origins import AT_ENTRY, instruction_at, reads_memory, writers

_SELECTS = ("v_cndmask_b32", "s_cselect_b32", "s_cmov_b32", "s_cmovk_i32")
_MOVES = ("v_mov_b32", "s_mov_b32", "s_movk_i32", "v_bfrev_b32", "s_brev_b32")
_SCALING = re.compile(r".*(lshl|mul|mad).*")
_ADDED, _SCALED = 1, 2  # what has been done to a constant on its way
_LARGEST_ADDEND = 1 << 30
_SMALL_NEGATIVE = 2**32 - 2**16  # adding one of these is ordinary arithmetic
_SHIFTS = range(5)  # from an index to the offset of an element


def is_mask(run: RunningDispatch, running: int, role: str, value: int, lowest: int) -> bool:
    """Whether `value`, in an operand of the access at `running`, stems from a constant from `lowest` up."""
    kernel = original_kernel(run.program)
    site = kernel.site_at(running) if kernel else None
    operand = site.instruction.operand(role) if site else None
    if kernel is None or site is None or operand is None or not operand.is_register:
        return False
    known = kernel.sites.program.cache("mask constants")
    key = kernel.sites.graph, site.address, operand.number
    if key not in known:
        known[key] = set(_constants(*key))
    return any(constant >= lowest and _may_become(constant, how, value) for constant, how in known[key])


def _may_become(constant: int, how: int, value: int) -> bool:
    reach = _LARGEST_ADDEND if how & _ADDED and constant < _SMALL_NEGATIVE else 0
    scaled = ((constant << shift) % 2**32 for shift in (_SHIFTS if how & _SCALED else [0]))
    return any(abs(value % 2**32 - each) <= reach for each in scaled if each)


def _constants(graph: Graph, address: int, register: int) -> Iterator[tuple[int, int]]:
    """Each constant that may be in a register, or was selected and then computed with, and how."""
    work = [(address, register, 0, True)]
    seen = set(work)
    while work:
        address, register, how, counts = work.pop()
        for writer in writers(graph, address, register) - {AT_ENTRY}:
            instruction = instruction_at(graph, writer)
            if reads_memory(instruction):
                continue
            selects = instruction.mnemonic in _SELECTS
            copies = selects or instruction.mnemonic in _MOVES or "accvgpr" in instruction.mnemonic
            counted = selects or (counts and copies)  # arithmetic on a bare constant is no mask
            scales = _SCALING.fullmatch(instruction.mnemonic) is not None
            adds = not copies and (not scales or len(sources_of(instruction)) > 2)
            further = how | _SCALED * scales | _ADDED * adds
            for source in sources_of(instruction)[: 2 if selects else None]:
                if not source.is_register:
                    yield from [(_value(instruction, constant_of(source)), further)] if counted else ()
                elif (step := (writer, source.number, further, counted)) not in seen:
                    seen.add(step)
                    work.append(step)


def _value(instruction: Instruction, bits: int) -> int:
    return int(f"{bits:032b}"[::-1], 2) if "rev_b32" in instruction.mnemonic else bits
