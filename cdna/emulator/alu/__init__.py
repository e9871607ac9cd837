"""The meaning of every scalar, vector and matrix instruction, one family a file."""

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

_MEANINGS: dict[str, AluSemantics] = {
    **scalar.MEANINGS,
    **integer.MEANINGS,
    **compare.MEANINGS,
    **floating.MEANINGS,
    **transcendental.MEANINGS,
    **division.MEANINGS,
    **convert.MEANINGS,
    **narrow.MEANINGS,
    **packed.MEANINGS,
    **dot.MEANINGS,
    **crosslane.MEANINGS,
    **matrix.MEANINGS,
}


def bind(instruction: Instruction) -> Binding | None:
    """The handler of an ALU instruction; None for one that has no meaning here."""
    meaning = _MEANINGS.get(instruction.mnemonic)
    if meaning is None:
        return None
    form = OperandForm.of(instruction, leave_out=meaning.fields)
    fields = tuple(instruction.modifier(name) for name in meaning.fields)
    return Binding(HandlerVariant(make, (instruction.mnemonic, *form)), fields, meaning.use)


def make(mnemonic: str, *form: Any) -> Any:
    return _MEANINGS[mnemonic].handler(OperandForm(*form))
