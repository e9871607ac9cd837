"""Faults that change one field of one instruction. Each gives None where the encoding has no room for it."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from cdna.isa import AssemblyError, Instruction, Unit, Wait, access_of, assemble, wait_of
from cdna.isa.memory import MemoryOperation
from patcher.probes import Probe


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


def _with(text: str, modifier: str, value: int) -> str:
    return re.sub(rf" {modifier}:\S+", "", text) + f" {modifier}:{value}"
