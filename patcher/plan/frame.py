"""Places the spill area in a lane's scratch memory.

If it can, the kernel's own frame stays where it is: the area goes right above it, and a dynamic stack starts
above the area. Beyond 4 KiB that takes a register for the address. Where a site has none, the area goes
below the frame instead, and every scratch instruction of the kernel gets a larger offset.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from cdna.codeobject import Descriptor
from cdna.flow import Graph
from cdna.isa import Encoding, File, Instruction, decode, registers
from cdna.isa.arithmetic import SCALAR_COPIES
from patcher.refusals import CannotPatch, Reason

STACK_POINTER = 32  # s32, in LLVM's calling convention
# A scratch instruction reaches this far with no register.
NEAR = 4096

_OFFSET_FIELD = 0x1FFF
_STACK_ALIGNMENT = 16
_LARGEST = 8191 * 1024 // 64  # COMPUTE_TMPRING_SIZE counts a wave's scratch in 13 bits of KiB
# HIP gives a dynamic stack the larger of this limit and the fixed size.
_DEFAULT_STACK = 1024


class OutOfReach(Exception):
    """A spill area above the frame would not do: a site cannot address it, or the stack may grow there."""


@dataclass(frozen=True)
class StackShift:
    """The instruction that starts the dynamic stack, and the value that it must set now."""

    address: int
    value: int


class ScratchFrame:
    def __init__(self, graph: Graph, *, below: bool) -> None:
        self._graph, self._below = graph, below
        descriptor, metadata = graph.kernel.descriptor, graph.kernel.metadata
        self._fixed = max(descriptor.private_segment_fixed_size, metadata.private_segment_fixed_size)
        dynamic = descriptor.uses_dynamic_stack or metadata.uses_dynamic_stack
        self._dynamic = bool(dynamic and graph.registers >> STACK_POINTER & 1)
        self._stack = _stack_start(graph) if self._dynamic and not below else None
        under = 0 if below else self._stack.value if self._stack else self._fixed
        self.offset = under + -under % _STACK_ALIGNMENT
        self.size = 0

    def reserve(self, end: int) -> None:
        """Makes the area at least `end` bytes long."""
        if self._dynamic and not self._stack and not self._below:
            raise OutOfReach
        self.size = max(self.size, end + -end % _STACK_ALIGNMENT)
        if self._total() > _LARGEST:
            raise CannotPatch(Reason.SCRATCH_FULL)

    def shift(self) -> StackShift | None:
        return replace(self._stack, value=self.offset + self.size) if self._stack and self.size else None

    def shifted(self) -> dict[int, Instruction]:
        """The kernel's scratch instructions by address, with new offsets, if the area is below the frame."""
        if not self._below or not self.size:
            return {}
        shifted = {}
        for address, instruction in self._graph:
            scratch = instruction.encoding is Encoding.SCRATCH and "_lds_" not in instruction.mnemonic
            offset = instruction.modifier("offset") + self.size
            if scratch and offset < NEAR:
                word = int.from_bytes(instruction.raw, "little") & ~_OFFSET_FIELD | offset & _OFFSET_FIELD
                shifted[address] = decode(instruction.target, word.to_bytes(instruction.size, "little"))
            elif instruction.encoding is Encoding.FLAT or "scratch_" in instruction.mnemonic:
                raise CannotPatch(Reason.FRAME_FIXED, address, instruction=instruction)
        return shifted

    def descriptor(self, base: Descriptor) -> Descriptor:
        if not self.size:
            return base
        return base.replaced(enable_private_segment=1, private_segment_fixed_size=self._total())

    def _total(self) -> int:
        top = self.offset + self.size
        needed = max(self._fixed, _DEFAULT_STACK) if self._dynamic else self._fixed
        if self._below:
            return top + needed
        return top + max(0, needed - self._stack.value) if self._stack else top


def _stack_start(graph: Graph) -> StackShift | None:
    """The one instruction that gives the stack pointer a constant."""
    pointer = registers.sgpr_mask(STACK_POINTER)
    found = []
    for block in graph.blocks:
        for address, instruction in block if block.body.writes & pointer else ():
            if instruction.writes == pointer and instruction.mnemonic in SCALAR_COPIES:
                source = instruction.operands[-1]
                if source.file in (File.CONSTANT, File.LITERAL, File.IMMEDIATE):
                    found.append(StackShift(address, source.signed))
    return found[0] if len(found) == 1 and found[0].value >= 0 else None
