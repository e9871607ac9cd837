"""The operand form that, with the mnemonic, selects a handler's code, and the interface of ALU semantics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cdna.emulator.handler import OperandUse
from cdna.emulator.state import SOURCE_ROLES, Op, Wave
from cdna.isa import Encoding, Extension, Instruction
from cdna.native import function


class OperandForm(NamedTuple):
    """The shape of an instruction's operands, and its modifiers. The first four have a bit for each source.

    It names no register and no constant, and encodings that mean the same have the same form.
    """

    vectors: int
    neg: int
    abs: int
    sext: int
    layout: str  # "dpp", "sdwa", "packed" or ""
    modifiers: tuple[tuple[str, int], ...]
    fnuz: bool  # gfx942 reads fp8 and bf8 as the FNUZ formats, gfx950 as OCP's

    @staticmethod
    def of(instruction: Instruction, leave_out: tuple[str, ...]) -> OperandForm:
        vectors = negated = absolute = extended = 0
        for operand in instruction.operands:
            if operand.role in SOURCE_ROLES:
                index = SOURCE_ROLES.index(operand.role)
                vectors |= operand.is_vector << index
                negated |= operand.neg << index
                absolute |= operand.abs << index
                extended |= operand.sext << index
        keep_zeros = instruction.extension is Extension.SDWA  # a selector of 0 is the first byte
        modifiers = tuple(
            (name, int(value))
            for name, value in sorted(instruction.modifiers.items())
            if (value or keep_zeros) and name not in leave_out
        )
        layout = "packed" if instruction.encoding is Encoding.VOP3P else instruction.extension.value
        fnuz = instruction.target.fnuz_fp8 and (
            "fp8" in instruction.mnemonic or "bf8" in instruction.mnemonic
        )
        return OperandForm(vectors, negated, absolute, extended, layout, modifiers, fnuz)

    def modifier(self, name: str, default: int = 0) -> int:
        return dict(self.modifiers).get(name, default)

    def bit(self, name: str, index: int) -> int:
        """One bit of a modifier that has a bit for each operand."""
        return self.modifier(name) >> index & 1

    def is_vector(self, source: int) -> bool:
        return bool(self.vectors >> source & 1)


class AluSemantics(Protocol):
    @property
    def use(self) -> OperandUse: ...

    @property
    def fields(self) -> tuple[str, ...]:
        """The modifiers that the handler reads from `Op.fields`, and that are no part of its form."""

    def handler(self, form: OperandForm) -> Any: ...


@dataclass(frozen=True)
class Procedure:
    """Semantics given as a function that reads and writes the wave's registers itself."""

    body: Callable[[Wave, Op, OperandForm], None]
    use: OperandUse = OperandUse.COMPUTE
    fields: tuple[str, ...] = ()

    def handler(self, form: OperandForm) -> Any:
        @function
        def procedure(wave: Wave, op: Op) -> None:
            self.body(wave, op, form)

        return procedure


def split_signature(signature: str) -> tuple[list[str], list[str]]:
    """The inputs and outputs of `"u32 u32 -> u32 mask"`."""
    inputs, outputs = signature.split("->")
    return inputs.split(), outputs.split()
