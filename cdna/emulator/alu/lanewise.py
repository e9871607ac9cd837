"""The meaning of an instruction in which each lane computes its own result, and its handler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cdna import native
from cdna.emulator import state
from cdna.emulator.alu import bits, modes
from cdna.emulator.alu.form import OperandForm, split_signature
from cdna.emulator.alu.operands import Denormals, Operands, OperandType
from cdna.emulator.handler import OperandUse
from cdna.emulator.state import LANES, Op, Wave
from cdna.isa.registers import EXEC, VCC
from cdna.native import function, i64


@dataclass(frozen=True)
class Lanewise:
    """`compute` takes and gives what `signature` lists, such as `"u32 u32 -> u32 mask"`.

    Beside the kinds of operands.py there are inputs that are no source: `old` (the result's registers),
    `vcc`, `mode` and `form`. The output `mask` goes to `sdst`, and `exec` to both `sdst` and EXEC.
    """

    signature: str
    compute: Callable[..., Any]
    use: OperandUse = OperandUse.COMPUTE
    saturates: bool = False  # clamp limits the exact integer result to its kind's range
    keeps_rest: bool = False  # a narrow result leaves the rest of its register, where others clear it
    upper_half: bool = False  # a 16-bit result goes there, whatever op_sel says
    rounds: bool = True  # a floating-point result follows MODE's rounding
    denormals: Denormals = Denormals.BY_MODE
    fields: tuple[str, ...] = ()

    def handler(self, form: OperandForm) -> Any:
        result = split_signature(self.signature)[1][0]
        rounded = OperandType.parse(result).format if self.rounds and result.startswith("f") else None

        @function
        def lanewise(wave: Wave, op: Op) -> None:
            if rounded is not None and native.unlikely(modes.rounding(wave.mode, rounded)):
                modes.run_with_rounding(lanewise, wave, op, rounded)
            else:
                self._execute(wave, op, form)

        return lanewise

    def _execute(self, wave: Wave, op: Op, form: OperandForm) -> None:
        inputs, outputs = split_signature(self.signature)
        operands = Operands(wave, op, form, self.denormals)
        implicit: dict[str, Callable[[], Any]] = {
            "old": lambda: operands.destination(outputs[0]),
            "vcc": lambda: native.unpack(state.read_pair(wave, VCC), LANES),
            "mode": lambda: wave.mode,
            "form": lambda: form,
        }
        indices = iter(range(3))
        values = [
            implicit[name]() if name in implicit else operands.source(next(indices), name) for name in inputs
        ]
        if self.saturates and form.modifier("clamp"):
            results = _saturate(self.compute(*map(_widen, values)), OperandType.parse(outputs[0]))
        else:
            results = self.compute(*values)
        for name, value in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            if name in ("mask", "exec"):
                mask = operands.mask(value)
                state.write_pair(wave, op.sdst, mask)
                if name == "exec":
                    state.write_pair(wave, EXEC, mask)
            else:
                operands.write(name, value, keeps_rest=self.keeps_rest, upper_half=self.upper_half)


def move(signature: str, compute: Callable[..., Any]) -> Lanewise:
    """An instruction that only rearranges bits."""
    return Lanewise(signature, compute, OperandUse.MOVE)


def _widen(value: Any) -> Any:
    return tuple(map(i64, value)) if isinstance(value, tuple) else i64(value)


def _saturate(value: Any, kind: OperandType) -> Any:
    if isinstance(value, tuple):
        return tuple(_saturate(each, kind) for each in value)
    lowest = -(1 << (kind.width - 1)) if kind.signed else 0
    return bits.clip(value, lowest, lowest + (1 << kind.width) - 1)
