"""The embedded device: runs gfx950 and gfx942 code on the host, more strictly than the hardware does."""

from cdna.emulator.device import Emulator
from cdna.emulator.faults import (
    BudgetSpent,
    EarlyUse,
    Hang,
    LdsOutOfRange,
    MissingInstruction,
    OutOfBounds,
    RanOffCode,
    RegisterOutOfRange,
    StuckWave,
    Trap,
    UninitializedUse,
)
from cdna.emulator.program import missing
from cdna.emulator.semantics import is_switch_point

__all__ = [
    "BudgetSpent",
    "EarlyUse",
    "Emulator",
    "Hang",
    "LdsOutOfRange",
    "MissingInstruction",
    "OutOfBounds",
    "RanOffCode",
    "RegisterOutOfRange",
    "StuckWave",
    "Trap",
    "UninitializedUse",
    "is_switch_point",
    "missing",
]
