"""The control-flow graph of a kernel, as plain data."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property

from cdna.codeobject import Kernel
from cdna.isa import Instruction
from cdna.isa.registers import ALL_AGPRS, vgprs_used


class Obstacle(StrEnum):
    """Why code cannot be followed."""

    UNDECODABLE = "undecodable"
    MID_INSTRUCTION = "mid-instruction"
    RUNS_OFF_END = "runs-off-end"
    OUTSIDE_CODE = "outside-code"
    UNKNOWN_JUMP = "unknown-jump"
    UNKNOWN_CALL = "unknown-call"


class FlowError(Exception):
    """The code of a kernel cannot be followed. The message is one sentence for the user."""

    def __init__(self, obstacle: Obstacle, address: int, message: str) -> None:
        super().__init__(message)
        self.obstacle = obstacle
        self.address = address


class Exit(Enum):
    """How control leaves a block."""

    FALL = auto()  # into the next block, whose start is some branch's target
    BRANCH = auto()  # s_branch
    CONDITIONAL = auto()  # s_cbranch_*: to `targets[0]`, or on to `end`
    JUMP = auto()  # s_setpc_b64 to one of `targets`: a long branch, a tail call or a jump table
    CALL = auto()  # s_call_b64 or s_swappc_b64 to one of `targets`, which returns to `end`
    RETURN = auto()  # s_setpc_b64 to the caller
    END = auto()  # s_endpgm, or a trap that nothing follows


@dataclass(eq=False, slots=True)
class Body:
    """Instructions of which only the last may transfer control. Never changed once made.

    A `Program` interns bodies by their bytes, and they hash by identity. Libraries repeat
    themselves, so cache by body whatever does not depend on the address.
    """

    raw: bytes
    instructions: tuple[Instruction, ...]
    offsets: tuple[int, ...]  # of each instruction, from the first
    sizes: bytes  # of each instruction
    # The positions of memory instructions, waits and the rest of SOPP. Most analyses need no others.
    stops: tuple[int, ...]
    has_mfma: bool
    reads: int  # the union over the instructions
    writes: int


@dataclass(eq=False, slots=True)
class Block:
    """A body at an address. Edges are indices into `Graph.blocks`.

    A call's successors are its callees, and a return's are the blocks after the calls that can
    reach it, so an analysis that follows the edges also holds across calls and recursion.
    """

    index: int
    address: int
    end: int
    body: Body
    exit: Exit
    targets: tuple[int, ...]  # addresses that the last instruction may jump to or call
    successors: tuple[int, ...] = ()
    predecessors: tuple[int, ...] = ()

    def __iter__(self) -> Iterator[tuple[int, Instruction]]:
        """Each instruction with its address."""
        for offset, instruction in zip(self.body.offsets, self.body.instructions, strict=True):
            yield self.address + offset, instruction

    @property
    def last(self) -> int:
        """The address of the last instruction."""
        return self.address + self.body.offsets[-1]


@dataclass(frozen=True)
class PcReference:
    """An `s_getpc_b64`, and the address that the code makes of it.

    Where the pair of registers next meets `s_add_u32` and `s_addc_u32` (or their subtracting counterparts)
    with constants, and nothing else reads it before, `low` and `high` are their addresses and `target`
    is the sum. Otherwise all three are None, and the code depends on the value of the PC itself.
    """

    address: int
    low: int | None = None
    high: int | None = None
    target: int | None = None


@dataclass(frozen=True, eq=False)
class Graph:
    """All the code that one kernel can reach, with the functions that it calls."""

    kernel: Kernel
    blocks: tuple[Block, ...]  # in address order
    entries: tuple[int, ...]  # the entry's block; with kernarg preload, then the one 256 bytes on
    functions: frozenset[int]  # the addresses that calls go to
    references: tuple[PcReference, ...]  # one for each s_getpc_b64, in address order

    def __iter__(self) -> Iterator[tuple[int, Instruction]]:
        """Each instruction with its address, in address order."""
        for block in self.blocks:
            yield from block

    def locate(self, address: int) -> tuple[Block, int]:
        """The block of the instruction at an address, and its position there. Raises KeyError."""
        block = self.blocks[bisect_right(self._starts, address) - 1]
        offsets = block.body.offsets
        position = bisect_left(offsets, address - block.address)
        if position == len(offsets) or block.address + offsets[position] != address:
            raise KeyError(address)
        return block, position

    @cached_property
    def registers(self) -> int:
        """Every register that an instruction names or uses implicitly."""
        used = 0
        for block in self.blocks:
            used |= block.body.reads | block.body.writes
        return used

    @property
    def has_aliases(self) -> bool:
        """Whether some register goes by two names: the VGPRs past accum_offset are the AGPRs."""
        past_offset = vgprs_used(self.registers) > self.kernel.descriptor.accum_offset
        return past_offset and bool(self.registers & ALL_AGPRS)

    @cached_property
    def _starts(self) -> list[int]:
        return [block.address for block in self.blocks]
