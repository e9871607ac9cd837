"""Recognizes the addresses that code computes from `s_getpc_b64`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from cdna.flow.graph import Block, Body, PcReference
from cdna.flow.text import Text
from cdna.isa import File, Instruction, registers

_GETPC = re.compile(rb"\x1c[\x80-\xff]\xbe")  # the last three bytes of any s_getpc_b64
_HIGH_STEP = {"s_add_u32": "s_addc_u32", "s_sub_u32": "s_subb_u32"}


def find_references(text: Text, blocks: Iterable[Block]) -> tuple[PcReference, ...]:
    relative: dict[Body, list[PcReference]] = text.cache("references")
    found = []
    for block in blocks:
        body = block.body
        own = relative.get(body)
        if own is None:
            own = relative[body] = [
                _follow(body, position)
                for position, instruction in enumerate(body.instructions if _GETPC.search(body.raw) else ())
                if instruction.mnemonic == "s_getpc_b64"
            ]
        for reference in own:
            found.append(_moved(reference, block.address))
    return tuple(found)


def _moved(reference: PcReference, base: int) -> PcReference:
    if reference.low is None or reference.high is None or reference.target is None:
        return replace(reference, address=base + reference.address)
    return PcReference(
        base + reference.address, base + reference.low, base + reference.high, base + reference.target
    )


def _follow(body: Body, position: int) -> PcReference:
    """The reference of one s_getpc_b64, with addresses counted from the start of the body."""
    getpc, bare = body.instructions[position], PcReference(body.offsets[position])
    pair = getpc["sdst"]
    low = _next_use(body, position, pair.mask)
    if low is None or body.instructions[low].mnemonic not in _HIGH_STEP:
        return bare
    high = _next_use(body, low, pair.mask | registers.SCC_MASK)
    if high is None or body.instructions[high].mnemonic != _HIGH_STEP[body.instructions[low].mnemonic]:
        return bare
    lower = _step(body.instructions[low], pair.number)
    upper = _step(body.instructions[high], pair.number + 1)
    if lower is None or upper is None:
        return bare
    distance = (upper << 32 | lower) - (upper >> 31 << 64)
    if body.instructions[low].mnemonic == "s_sub_u32":
        distance = -distance
    return PcReference(
        bare.address, body.offsets[low], body.offsets[high], bare.address + getpc.size + distance
    )


def _next_use(body: Body, position: int, mask: int) -> int | None:
    for later in range(position + 1, len(body.instructions)):
        instruction = body.instructions[later]
        if (instruction.reads | instruction.writes) & mask:
            return later
    return None


def _step(instruction: Instruction, register: int) -> int | None:
    """The constant of `op register, register, constant`."""
    mask = registers.span(register)
    constant = instruction["src1"]
    in_place = instruction["sdst"].mask == mask and instruction["src0"].mask == mask
    return constant.value if in_place and constant.file in (File.CONSTANT, File.LITERAL) else None
