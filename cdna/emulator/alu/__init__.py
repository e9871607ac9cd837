"""The semantics of every scalar, vector and matrix instruction, one family a file."""

from typing import Any

from cdna.emulator.alu import (
    compare,
    convert,
    crosslane,
    division,
    dot,
    floating,
    integer,
    matrix,
    narrow,
    packed,
    scalar,
    transcendental,
)
from cdna.emulator.alu.form import AluSemantics, OperandForm
from cdna.emulator.handler import Binding, HandlerVariant
from cdna.isa import Instruction

__all__ = ["bind"]

_SEMANTICS: dict[str, AluSemantics] = {
    **scalar.SEMANTICS,
    **integer.SEMANTICS,
    **compare.SEMANTICS,
    **floating.SEMANTICS,
    **transcendental.SEMANTICS,
    **division.SEMANTICS,
    **convert.SEMANTICS,
    **narrow.SEMANTICS,
    **packed.SEMANTICS,
    **dot.SEMANTICS,
    **crosslane.SEMANTICS,
    **matrix.SEMANTICS,
}


def bind(instruction: Instruction) -> Binding | None:
    """The handler of an ALU instruction; None for one that the emulator lacks."""
    semantics = _SEMANTICS.get(instruction.mnemonic)
    if semantics is None:
        return None
    form = OperandForm.of(instruction, leave_out=semantics.fields)
    fields = tuple(instruction.modifier(name) for name in semantics.fields)
    return Binding(HandlerVariant(make, (instruction.mnemonic, *form)), fields, semantics.use)


def make(mnemonic: str, *form: Any) -> Any:
    return _SEMANTICS[mnemonic].handler(OperandForm(*form))
