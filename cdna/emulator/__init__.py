"""Runs gfx950 and gfx942 code on the host. Checkers watch it through observer.py."""

from cdna.emulator.device import Emulator
from cdna.emulator.faults import BudgetSpent, MissingInstruction, RanOffCode, Trap
from cdna.emulator.program import missing
from cdna.emulator.semantics import is_switch_point

__all__ = [
    "BudgetSpent",
    "Emulator",
    "MissingInstruction",
    "RanOffCode",
    "Trap",
    "is_switch_point",
    "missing",
]
