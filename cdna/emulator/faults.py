"""The faults that stop a dispatch whichever observers there are. Sites are ELF virtual addresses."""

from dataclasses import dataclass
from typing import Literal

from cdna.device import Fault, Stop

Limit = Literal["seconds", "instructions", "workgroups", "interrupt"]

_LIMITS = {
    "seconds": (Stop.TIME_LIMIT, "The time limit passed before the kernel finished."),
    "instructions": (
        Stop.INSTRUCTION_BUDGET,
        "The instruction budget was spent with no wave ending, and with no proof of a hang.",
    ),
    "interrupt": (Stop.INTERRUPTED, "The kernel was interrupted."),
    "workgroups": (
        Stop.WORKGROUP_LEFT_OUT,
        "The kernel cannot finish, perhaps because it waits for a workgroup that was left out.",
    ),
}


class StoppingFault(Fault):
    def stop(self) -> tuple[Stop, str]:
        """Why the dispatch ended, also as a sentence."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Trap(StoppingFault):
    """s_trap. Compilers emit code 2 for a failed assert, abort and unreachable."""

    code: int
    message: str = ""  # the last that the kernel wrote to standard error: the text of its assert

    def stop(self) -> tuple[Stop, str]:
        return Stop.TRAP, f"A wave trapped at {self.site:#x}, as it does for a failed assert or an abort."


@dataclass(frozen=True, kw_only=True)
class RanOffCode(StoppingFault):
    """Control goes on from `site` to where this kernel has no code."""

    address: int

    def stop(self) -> tuple[Stop, str]:
        return Stop.RAN_OFF_CODE, f"A wave left the kernel's code after the instruction at {self.site:#x}."


@dataclass(frozen=True, kw_only=True)
class MissingInstruction(StoppingFault):
    name: str

    def stop(self) -> tuple[Stop, str]:
        reason = f"The emulator cannot execute {self.name}, which a wave reached at {self.site:#x}."
        return Stop.MISSING_INSTRUCTION, reason


@dataclass(frozen=True, kw_only=True)
class BudgetSpent(StoppingFault):
    """The dispatch was stopped, with no proof that it could not have finished."""

    limit: Limit

    def stop(self) -> tuple[Stop, str]:
        return _LIMITS[self.limit]
