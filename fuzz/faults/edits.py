"""Faults that change one instruction or its address. Each gives None where the encoding cannot express it."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from cdna.isa import AssemblyError, Instruction, Unit, Wait, access_of, assemble, registers, wait_of
from cdna.isa.memory import AddressMode, MemoryOperation
from patcher.probes import Clobber, Probe, sgprs, vgprs

_LARGEST_LDS = 160 << 10
_NEXT_ALLOCATION = 18 << 20  # how far apart the emulator puts small allocations

# By the waves on every second SIMD.
SKIPPED_BY_SOME = Probe(
    "s_getreg_b32 {odd}, hwreg(HW_REG_HW_ID, 4, 1)\n"
    "s_cmp_eq_u32 {odd}, 1\ns_cbranch_scc1 past\ns_barrier\npast:",
    {"odd": sgprs()},
    Clobber.SCC,
)


def first_valid(original: Instruction, *texts: str) -> Probe | None:
    """The first of the texts that is an instruction, and another than the original."""
    for text in texts:
        try:
            if assemble(original.target, text) is not original:
                return Probe(text)
        except AssemblyError:
            continue
    return None


@cache
def loosened(instruction: Instruction, counter: str) -> Probe | None:
    wait = wait_of(instruction)
    if wait is None or getattr(wait, counter) == getattr(Wait(), counter):
        return None
    return first_valid(
        instruction, f"s_waitcnt {replace(wait, **{counter: getattr(wait, counter) + 1}).simm16}"
    )


@cache
def displaced(instruction: Instruction) -> Probe | None:
    """One element further on; one back, if the offset is at its limit."""
    access = access_of(instruction)
    if access is None:
        return None
    if len(access.pieces) > 1:
        offset = instruction.modifier("offset1")
        return first_valid(
            instruction, *(_with(instruction.text, "offset1", offset + step) for step in (1, -1))
        )
    # Twelve bytes are aligned as sixteen.
    step = 1 << (access.width - 1).bit_length()
    offsets = access.offset + step, access.offset - step
    if instruction.unit is Unit.SMEM and access.soffset is None:
        texts = (re.sub(r", [^,\s]+( glc)?$", rf", {offset}\1", instruction.text) for offset in offsets)
        return first_valid(instruction, *texts)
    return first_valid(instruction, *(_with(instruction.text, "offset", offset) for offset in offsets))


@cache
def narrowed(instruction: Instruction) -> Probe | None:
    """From agent or system scope to the workgroup's. A scalar access has only `glc` to lose."""
    access = access_of(instruction)
    if access is None or access.operation is MemoryOperation.ATOMIC:
        return None
    bare = re.sub(r" (sc0|sc1|glc)\b", "", instruction.text)
    return first_valid(instruction, bare if instruction.unit is Unit.SMEM else f"{bare} sc0")


def shortened(nop: Instruction) -> Probe | None:
    count = nop["simm16"].value
    return first_valid(nop, f"s_nop {count - 1}") if 0 < count < 16 else None


@cache
def overrun(instruction: Instruction) -> Probe | None:
    """Past all LDS, to a negative offset in a buffer, or about as far as the next allocation."""
    access = access_of(instruction)
    if access is None or access.vaddr is None or access.idxen or access.mode is AddressMode.SCRATCH:
        return None
    address = registers.name(access.vaddr.number, access.vaddr.dwords)
    if access.mode is AddressMode.DS:
        move = f"v_add_u32 {{moved}}, {_LARGEST_LDS}, {address}"
    elif access.mode is AddressMode.BUFFER:
        move = f"v_sub_u32 {{moved}}, {-64 - access.offset}, {address}"
    elif access.saddr:
        move = f"v_add_u32 {{moved}}, {_NEXT_ALLOCATION}, {address}"
    else:
        move = f"s_mov_b64 {{far}}, {_NEXT_ALLOCATION}\nv_lshl_add_u64 {{moved}}, {address}, 0, {{far}}"
    temporaries = {"moved": vgprs(access.vaddr.dwords)} | ({"far": sgprs(2)} if "{far}" in move else {})
    return Probe(f"{move}\n{with_address(instruction, '{moved}')}", temporaries)


def with_address(instruction: Instruction, new: str) -> str:
    """The text of a memory instruction, with another vector address."""
    mnemonic, operands = instruction.text.split(" ", 1)
    words, old = operands.split(", "), instruction["vaddr"]
    position = instruction.operands.index(old)
    words[position] = words[position].replace(registers.name(old.number, old.dwords), new, 1)
    return f"{mnemonic} {', '.join(words)}"


def _with(text: str, modifier: str, value: int) -> str:
    return re.sub(rf" {modifier}:\S+", "", text) + f" {modifier}:{value}"
