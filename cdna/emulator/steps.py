"""Fills in the record from which native code executes an instruction."""

import ctypes
from functools import cache, lru_cache
from typing import Any

from cdna import native
from cdna.emulator import state
from cdna.emulator.core.layout import (
    PRIVATE_APERTURE,
    REGISTERS,
    SHARED_APERTURE,
    Action,
    FaultKind,
    SlowPath,
    Step,
)
from cdna.emulator.core.permutes import swizzle_constants
from cdna.emulator.handler import family_of
from cdna.emulator.registers import RegisterFile
from cdna.emulator.semantics import PERMUTES, Semantics, is_switch_point
from cdna.events import EventKind
from cdna.isa import (
    Encoding,
    Extension,
    File,
    Instruction,
    MemoryAccess,
    Operand,
    Special,
    Unit,
    access_of,
    wait_of,
)
from cdna.isa import registers as names
from cdna.isa.memory import AddressMode, Half, MemoryOperation, Queue

_ALL = 2**64 - 1
# A branch is taken if a register pair under a mask is, or is not, zero.
_CONDITIONS = {
    "s_branch": (state.ZERO, 0, False),
    "s_call_b64": (state.ZERO, 0, False),
    "s_cbranch_scc0": (state.SCC, 1, False),
    "s_cbranch_scc1": (state.SCC, 1, True),
    "s_cbranch_vccz": (names.VCC, _ALL, False),
    "s_cbranch_vccnz": (names.VCC, _ALL, True),
    "s_cbranch_execz": (names.EXEC, _ALL, False),
    "s_cbranch_execnz": (names.EXEC, _ALL, True),
}
_NEVER = (state.ZERO, 0, True)  # the branches that ask whether a debugger is attached
_SPECIAL_REGISTERS = {
    Special.SCC.value: state.SCC,
    Special.VCCZ.value: state.VCCZ,
    Special.EXECZ.value: state.EXECZ,
}
_SPECIAL_VALUES = {
    Special.SHARED_BASE.value: SHARED_APERTURE << 32,
    Special.SHARED_LIMIT.value: SHARED_APERTURE << 32 | 0xFFFFFFFF,
    Special.PRIVATE_BASE.value: PRIVATE_APERTURE << 32,
    Special.PRIVATE_LIMIT.value: PRIVATE_APERTURE << 32 | 0xFFFFFFFF,
}
_EVENTS = {
    MemoryOperation.WRITE_BACK: EventKind.WRITE_BACK,
    MemoryOperation.INVALIDATE: EventKind.INVALIDATE,
    MemoryOperation.SCALAR_WRITE_BACK: EventKind.SCALAR_WRITE_BACK,
    MemoryOperation.SCALAR_INVALIDATE: EventKind.SCALAR_INVALIDATE,
}
_CROSS_LANE = ("v_readlane", "v_readfirstlane", "v_writelane", "v_permlane", *PERMUTES)
_SOURCES = {role: index for index, role in enumerate(state.SOURCE_ROLES)} | {"soffset": 0}
_INDEXED_ROLES = {"src0": 0, "src1": 1, "src2": 2, "vdst": 3}
_INTERRUPT = 1  # the message of s_sendmsg


@cache
def _allocated(file: RegisterFile) -> int:
    """A VGPR past accum_offset is an AGPR by another name, which hand-written kernels make use of."""
    vgprs = names.vgpr_mask(0, min(file.rows, 256))
    agprs = names.agpr_mask(0, max(file.rows - file.accum_offset, 0))
    return vgprs | agprs | names.span(0, names.VGPR0) & ~names.ALL_SGPRS | names.sgpr_mask(0, file.sgprs)


def crosses_lanes(instruction: Instruction) -> bool:
    """Whether it can read or write lanes that are off."""
    return (
        instruction.extension is Extension.DPP
        or instruction.encoding is Encoding.MFMA
        or instruction.mnemonic.startswith(_CROSS_LANE)
    )


def stop_record(kind: FaultKind) -> bytes:
    return bytes(native.ctype(Step)(action=Action.STOP, operand=kind))


@lru_cache(maxsize=1 << 16)
def record(instruction: Instruction, semantics: Semantics, file: RegisterFile) -> bytes:
    """All of a Step but its place in the code and the address of its handler."""
    step = native.ctype(Step)(action=semantics.action, use=semantics.use, pure=semantics.pure)
    step.switches = is_switch_point(instruction)
    step.scalar = instruction.unit in (Unit.SALU, Unit.SMEM)
    step.family = family_of(instruction.mnemonic)
    step.crosses_lanes = crosses_lanes(instruction)
    step.op.fields[: len(semantics.fields)] = semantics.fields
    named = _fill_operands(step, instruction, file)
    reads, writes = instruction.reads, instruction.writes
    if access := access_of(instruction):
        _fill_access(step, instruction, access, file)
        # A d16 load does not keep the other half, so it reads its destination only if that is named twice.
        sources = [each.mask for each in instruction.operands if each.role not in ("vdst", "sdst")]
        reads &= ~instruction.partial
        for mask in sources:
            reads |= mask
    elif wait := wait_of(instruction):
        step.operand = wait.vmcnt | wait.lgkmcnt << 8
    elif semantics.action is Action.BRANCH:
        step.saddr, step.op.constants[0], step.operand = _CONDITIONS.get(instruction.mnemonic, _NEVER)
    elif semantics.action is Action.STOP:
        step.operand = FaultKind.TRAP
    touches = reads | writes
    if instruction.mnemonic.startswith("s_movrel"):  # it reaches one SGPR of the many that it might
        touches = named | names.M0_MASK
    for place, mask in ((step.reads, reads), (step.writes, writes), (step.touches, touches)):
        ctypes.memmove(
            ctypes.byref(place), file.members(mask).to_bytes(REGISTERS // 8, "little"), REGISTERS // 8
        )
    if beyond := named & ~_allocated(file):
        step.beyond = (beyond & -beyond).bit_length()
    step.slow_path = _slow_path(step, instruction)
    return bytes(step)


def _slow_path(step: Any, instruction: Instruction) -> int:
    reasons: int = SlowPath.ALL_FOLLOWED
    if step.beyond or step.names_conditions:
        reasons |= SlowPath.ALWAYS
    if step.results and not step.to_lds:
        reasons |= SlowPath.HOSTILE
    if not step.scalar:
        reasons |= SlowPath.SKIPPING
    if instruction.unit is Unit.VALU:
        reasons |= SlowPath.INDEXING
    return reasons


def _fill_operands(step: Any, instruction: Instruction, file: RegisterFile) -> int:
    """Gives the registers that the operands name."""
    op, named = step.op, 0
    op.sources[:] = [state.ZERO] * len(op.sources)
    for operand in instruction.operands:
        index, constant = _place(operand, file)
        named |= operand.mask
        if operand.role in _SOURCES:
            op.sources[_SOURCES[operand.role]], op.constants[_SOURCES[operand.role]] = index, constant
        elif operand.role in ("vdst", "sdst"):
            setattr(op, operand.role, index)
        elif operand.role == "simm16":
            op.simm16 = operand.value & 0xFFFF
        if operand.is_vector and operand.role in _INDEXED_ROLES:
            step.extents[_INDEXED_ROLES[operand.role]] = operand.dwords
        if operand.file is File.SPECIAL and index in (state.VCCZ, state.EXECZ):
            step.names_conditions = True
    return named


def _place(operand: Operand, file: RegisterFile) -> tuple[int, int]:
    if operand.is_register:
        return file.place(operand.number), 0
    if operand.file is File.SPECIAL:
        return _SPECIAL_REGISTERS.get(operand.index, state.ZERO), _SPECIAL_VALUES.get(operand.index, 0)
    return state.ZERO, operand.value


def _stored_registers(instruction: Instruction, access: MemoryAccess) -> list[int]:
    """In the order of the thread's rows of data; a compare-exchange has its new value first."""
    if access.stored is not None and access.compared is not None:
        return [first + row for first in (access.stored, access.compared) for row in range(access.width // 4)]
    operands = filter(None, map(instruction.operand, ("vdata", "vdata1", "sdata")))
    return [operand.number + row for operand in operands for row in range(operand.dwords)]


def _fill_access(step: Any, instruction: Instruction, access: MemoryAccess, file: RegisterFile) -> None:
    step.queue, step.named_queue, step.scope = access.queue, access.queue, access.scope
    step.event = _EVENTS.get(access.operation, EventKind.ACCESS)
    step.offset, step.width, step.pieces = access.offset, access.width, len(access.pieces)
    step.piece_offsets[: len(access.pieces)] = [piece.offset for piece in access.pieces]
    if len(access.pieces) == 2 and step.piece_offsets[1] - step.piece_offsets[0] == access.width:
        step.pieces, step.width = (2, access.width) if access.atomic else (1, 2 * access.width)
    stored = [file.place(number) for number in _stored_registers(instruction, access)]
    step.stored, step.data[: len(stored)] = len(stored), stored
    if vaddr := instruction.operand("vaddr"):
        step.vaddr, step.has_vaddr = file.place(vaddr.number), True
    base = access.saddr or access.srsrc
    step.saddr, step.has_saddr = base.index if base else state.ZERO, base is not None
    result = instruction.operand("vdst") or instruction.operand("sdst")
    step.results = access.lds_width // 4 if access.to_lds else result.dwords if result else 0
    step.offen, step.idxen, step.signed, step.to_lds = (
        access.offen,
        access.idxen,
        access.signed,
        access.to_lds,
    )
    step.low_half, step.high_half = access.half is Half.LOW, access.half is Half.HIGH
    step.atomic, step.spills = access.atomic is not None, access.mode is AddressMode.SCRATCH
    step.formatted, step.format = access.formatted, instruction.modifier("format")
    step.typed = instruction.encoding is Encoding.MTBUF
    step.polls = access.returns and access.queue is not Queue.DS and (step.atomic or bool(access.scope))
    step.interrupts = instruction.mnemonic == "s_sendmsg" and step.op.simm16 & 15 == _INTERRUPT
    if instruction.mnemonic == "ds_swizzle_b32":
        step.op.constants[:] = swizzle_constants(instruction.modifier("offset"))
        step.data[0] = step.data[0] if stored else step.vaddr
