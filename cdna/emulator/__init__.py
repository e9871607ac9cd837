"""The embedded device: runs gfx950 and gfx942 code on the host, more strictly than the hardware does."""

from cdna.emulator.device import Emulator
from cdna.emulator.faults import (
    BudgetSpent,
    EarlyUse,
    Execution,
    Fault,
    Hang,
    LdsOutOfRange,
    MissingInstruction,
    OutOfBounds,
    Printed,
    RanOffCode,
    RegisterOutOfRange,
    StuckWave,
    Touched,
    Trap,
    UninitializedUse,
)
from cdna.emulator.program import missing
from cdna.emulator.semantics import is_switch_point

__all__ = [
    "BudgetSpent",
    "EarlyUse",
    "Emulator",
    "Execution",
    "Fault",
    "Hang",
    "LdsOutOfRange",
    "MissingInstruction",
    "OutOfBounds",
    "Printed",
    "RanOffCode",
    "RegisterOutOfRange",
    "StuckWave",
    "Touched",
    "Trap",
    "UninitializedUse",
    "is_switch_point",
    "missing",
]
