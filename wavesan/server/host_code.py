"""Reads a few of the program's own instructions: what one access covers, and whether a status is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

LONGEST_INSTRUCTION = 15

_RESULT = frozenset({"rax", "eax", "ax", "al", "ah"})
_MOST_STEPS = 200


@dataclass(frozen=True)
class CpuAccess:
    size: int = 1  # never more than it really covers
    is_atomic: bool = False  # it reads and writes in one step
    repeats: bool = False  # `rep movs` and its like


@cache
def _disassembler() -> Any:
    import capstone  # noqa: PLC0415 (few runs need it, and it slows the start)

    machine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    machine.detail = True
    return machine


def _decode(code: bytes, address: int = 0) -> Any:
    return next(_disassembler().disasm(code, address, count=1), None)


@lru_cache(maxsize=1024)
def describe_access(code: bytes) -> CpuAccess:
    instruction = _decode(code)
    if instruction is None or "{k" in instruction.op_str or "mask" in instruction.mnemonic:
        return CpuAccess()
    memory = 3  # capstone's X86_OP_MEM
    size = min((each.size for each in instruction.operands if each.type == memory), default=1)
    mnemonic = instruction.mnemonic
    return CpuAccess(max(size, 1), mnemonic.startswith(("lock", "xchg")), mnemonic.startswith("rep"))


def uses_result(read: Callable[[int], bytes], frames: Sequence[int]) -> bool:
    """Whether some path from a call's return may look at its result. When unsure, it says yes.

    `frames` has the return addresses, innermost first, and `read` gives the instruction at an address.
    """
    pending, seen = [(address, 0) for address in frames[:1]], set()
    while pending:
        address, depth = pending.pop()
        if (address, depth) in seen:
            continue
        seen.add((address, depth))
        instruction = _decode(read(address), address)
        if instruction is None or len(seen) > _MOST_STEPS:
            return True
        mnemonic, following = instruction.mnemonic.split()[-1], (address + instruction.size, depth)
        reads, writes = ({instruction.reg_name(each) for each in side} for side in instruction.regs_access())
        clears = mnemonic in ("xor", "sub") and instruction.op_str in ("eax, eax", "rax, rax")
        if reads & _RESULT and not clears and mnemonic != "nop":
            return True
        if mnemonic == "ret":
            if depth + 1 >= len(frames):
                return True
            pending.append((frames[depth + 1], depth + 1))
        elif mnemonic.startswith("j"):
            if instruction.op_str.startswith("0x"):
                pending.append((int(instruction.op_str, 16), depth))
            elif "[rip" not in instruction.op_str:  # that would be a tail call, and this is a jump table
                return True
            pending += [following] * (mnemonic != "jmp")
        elif not (writes & _RESULT or mnemonic in ("call", "ud2", "hlt")):
            pending.append(following)
    return not frames
