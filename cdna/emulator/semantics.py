"""What the interpreter does with each instruction, and which handler it calls."""

from dataclasses import dataclass
from functools import cache

from cdna.emulator import alu
from cdna.emulator.core import control, permutes, scalar_memory, transfers
from cdna.emulator.core.atomics import BITWISE
from cdna.emulator.core.layout import Action
from cdna.emulator.handler import HandlerVariant, OperandUse
from cdna.isa import Flow, Instruction, MemoryAccess, access_of
from cdna.isa.memory import AddressMode, MemoryOperation, Queue

# They change nothing that a kernel can see.
_NO_EFFECT = frozenset(
    {
        "s_nop",
        "s_wakeup",
        "s_setprio",
        "s_icache_inv",
        "s_incperflevel",
        "s_decperflevel",
        "s_ttracedata",
    }
)
_SAME_HANDLER = {"s_setreg_imm32_b32": "s_setreg_b32", "s_memrealtime": "s_memtime"}
_SAVE_ADDRESS = HandlerVariant(control.control_handler, ("s_getpc_b64",))
_NOTHING = HandlerVariant(control.control_handler, ("s_nop",))
PERMUTES = frozenset({"ds_bpermute_b32", "ds_permute_b32", "ds_swizzle_b32"})
_DEBUG_TRAP = 3  # with no debugger attached, the trap handler returns from it


@dataclass(frozen=True, slots=True)
class Semantics:
    action: Action
    variant: HandlerVariant | None = None
    fields: tuple[int, ...] = ()
    use: OperandUse = OperandUse.MOVE
    pure: bool = False  # the handler is a function of the wave's registers alone


def is_switch_point(instruction: Instruction) -> bool:
    """Whether another wave may take over just before this instruction, in a kernel that is not patched."""
    return instruction.mnemonic in ("s_waitcnt", "s_barrier", "s_sleep") or access_of(instruction) is not None


@cache
def semantics_of(instruction: Instruction) -> Semantics | None:
    """None for an instruction that the emulator lacks."""
    if not instruction.valid:
        return None
    if access := access_of(instruction):
        return _memory_semantics(instruction, access)
    if instruction.flow is not Flow.NEXT:
        return _flow_semantics(instruction)
    name = _SAME_HANDLER.get(instruction.mnemonic, instruction.mnemonic)
    if name in _NO_EFFECT:
        return Semantics(Action.ALU, _NOTHING)
    if name in ("s_waitcnt", "s_barrier"):
        return Semantics(Action.WAIT if name == "s_waitcnt" else Action.BARRIER)
    if name == "s_sleep":
        return Semantics(Action.SLEEP, _NOTHING)
    if name in control.CONTROL_MNEMONICS:
        # The second byte of s_set_gpr_idx_on is no source: it selects the operands to index.
        return Semantics(Action.ALU, HandlerVariant(control.control_handler, (name,)), (instruction.raw[1],))
    if binding := alu.bind(instruction):
        return Semantics(Action.ALU, binding.variant, binding.fields, binding.use, pure=True)
    return None


def _flow_semantics(instruction: Instruction) -> Semantics | None:
    match instruction.flow:
        case Flow.JUMP | Flow.BRANCH if instruction.mnemonic != "s_cbranch_i_fork":
            return Semantics(Action.BRANCH)
        case Flow.CALL:
            return Semantics(Action.BRANCH, _SAVE_ADDRESS)
        case Flow.INDIRECT_CALL:
            return Semantics(Action.JUMP_TO_REGISTER, _SAVE_ADDRESS)
        case Flow.INDIRECT_JUMP if instruction.mnemonic == "s_setpc_b64":
            return Semantics(Action.JUMP_TO_REGISTER)
        case Flow.END:
            return Semantics(Action.END)
        case Flow.TRAP if instruction["simm16"].value & 0xFF == _DEBUG_TRAP:
            return Semantics(Action.ALU, _NOTHING)
        case Flow.TRAP:
            return Semantics(Action.STOP)
    return None


def _memory_semantics(instruction: Instruction, access: MemoryAccess) -> Semantics | None:
    name = _SAME_HANDLER.get(instruction.mnemonic, instruction.mnemonic)
    if access.operation is MemoryOperation.UNMODELLED or name == "s_sendmsghalt":
        return None
    if name in PERMUTES:
        return Semantics(Action.MEMORY, HandlerVariant(permutes.permute_handler, (name,)), pure=True)
    if name in control.CONTROL_MNEMONICS:
        return Semantics(Action.MEMORY, HandlerVariant(control.control_handler, (name,)))
    if not access.touches_memory:
        return Semantics(Action.MEMORY)
    computes = access.atomic is not None and access.atomic not in BITWISE
    variant = _memory_variant(access)
    return (
        Semantics(Action.MEMORY, variant, use=OperandUse.COMPUTE if computes else OperandUse.MOVE)
        if variant
        else None
    )


def _memory_variant(access: MemoryAccess) -> HandlerVariant | None:
    mode = AddressMode.DS if access.mode is AddressMode.DS_LANE else access.mode
    scalar, stores = access.queue is Queue.SCALAR, access.operation is MemoryOperation.STORE
    if access.atomic is not None:
        make = scalar_memory.scalar_atomic_handler if scalar else transfers.atomic_handler
        return HandlerVariant(make, (mode, access.atomic, access.element))
    if scalar:
        return HandlerVariant(
            scalar_memory.scalar_store_handler if stores else scalar_memory.scalar_load_handler, (mode,)
        )
    if access.formatted:
        return None if access.to_lds else HandlerVariant(transfers.formatted_handler, (stores,))
    if stores:
        return HandlerVariant(transfers.store_handler, (mode,))
    if access.to_lds:
        return HandlerVariant(transfers.direct_load_handler, (mode,))
    return HandlerVariant(transfers.load_handler, (mode, access.transposed_bits))
