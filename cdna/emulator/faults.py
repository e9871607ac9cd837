"""What can go wrong in an emulated dispatch. Sites are ELF virtual addresses."""

from dataclasses import dataclass
from typing import Literal

from cdna.device import Allocation, Dim3, Fault


@dataclass(frozen=True, kw_only=True)
class EarlyUse(Fault):
    """`site` reads or overwrites a register before the wait that covers `load`."""

    load: int
    distance: int  # instructions that the wave executed from the one to the other
    overwrites: bool


@dataclass(frozen=True, kw_only=True)
class OutOfBounds(Fault):
    """Those lanes read 0 and store nothing."""

    space: Literal["global", "scratch"]
    address: int  # for scratch, from the start of the lane's own
    size: int
    writes: bool
    allocation: Allocation | None = None  # the nearest, if one is near
    read_only: bool = False  # the address is in `allocation`, which may not be written


@dataclass(frozen=True, kw_only=True)
class LdsOutOfRange(Fault):
    """Those lanes read 0 and store nothing."""

    address: int
    size: int
    limit: int  # the workgroup's static and dynamic LDS


@dataclass(frozen=True, kw_only=True)
class RegisterOutOfRange(Fault):
    register: str  # one that the kernel descriptor does not allocate


@dataclass(frozen=True, kw_only=True)
class UninitializedUse(Fault):
    """What `load` read from LDS that nobody wrote reaches an address, a branch, or stored arithmetic."""

    load: int
    use: Literal["address", "branch", "store"]


@dataclass(frozen=True, kw_only=True)
class Trap(Fault):
    """s_trap, which ends the dispatch. Compilers emit code 2 for a failed assert, abort and unreachable."""

    code: int
    message: str = ""  # the last that the kernel wrote to standard error: the text of its assert


@dataclass(frozen=True, kw_only=True)
class RanOffCode(Fault):
    """Control goes on from `site` to where this kernel has no code. It ends the dispatch."""

    address: int


@dataclass(frozen=True, kw_only=True)
class MissingInstruction(Fault):
    """The emulator has no meaning for it. It ends the dispatch."""

    name: str


@dataclass(frozen=True)
class StuckWave:
    site: int  # its barrier, the load that it polls with, or else the branch that closes its loop
    workgroup: Dim3
    wave: int
    at_barrier: bool


@dataclass(frozen=True, kw_only=True)
class Hang(Fault):
    """Proved: no wave can ever end. The fault's own place is that of the first wave that spins."""

    waves: tuple[StuckWave, ...]
    unstarted: int  # workgroups for which the GPU has no room until others end


@dataclass(frozen=True, kw_only=True)
class BudgetSpent(Fault):
    """The dispatch was stopped, with no proof that it could not have finished."""

    limit: Literal["seconds", "instructions", "workgroups"]
