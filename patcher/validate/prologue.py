"""Proves that the prologue hands the kernel the registers that its own descriptor promised."""

from __future__ import annotations

from cdna.codeobject import Descriptor, Kernel
from cdna.isa import registers
from cdna.isa.registers import VGPR0
from patcher.validate.stretch import Stretch, SymbolicRun
from patcher.validate.terms import SymbolicState, Tag, Term

_ID_BITS = 10
# Set up by the hardware whatever the descriptor says.
_ALWAYS_SET = registers.EXEC_MASK | registers.MODE_MASK | registers.span(registers.FLAT_SCRATCH, 4)


class Prologues:
    """Runs each prologue once for each set of entry registers, which many kernels share."""

    def __init__(self) -> None:
        self._runs: dict[tuple[object, ...], SymbolicRun] = {}

    def run(self, stretch: Stretch, descriptor: Descriptor) -> SymbolicRun:
        values = _initial(descriptor) | {VGPR0: (_ids(descriptor), None)}
        key = stretch, *values.items()
        if key not in self._runs:
            state = SymbolicState()
            for number, value in values.items():
                state.set(number, value)
            self._runs[key] = stretch.run([state])
        return self._runs[key]


def wrong_registers(run: SymbolicRun, original: Descriptor) -> int:
    """Those that may not hold what the original descriptor would have put there."""
    wrong = 0
    for departure in run.departures:
        state = departure.state
        wrong |= state.clobbers & _ALWAYS_SET
        for number, value in _initial(original).items():
            if state.get(number) != value:
                wrong |= 1 << number
        if state.get(VGPR0)[0] != _ids(original):
            wrong |= 1 << VGPR0
    return wrong


def _initial(descriptor: Descriptor) -> dict[int, Term]:
    values: dict[int, Term] = {}
    for name, numbers in descriptor.initial_sgprs.items():
        for dword, number in enumerate(numbers):
            if name == "kernarg_preload":
                values[number] = Tag.KERNARG, 4 * (descriptor.kernarg_preload_offset + dword)
            else:
                values[number] = Tag.INITIAL, name, dword
    return values


def _ids(descriptor: Descriptor) -> Term:
    return Tag.IDS, (1 << _ID_BITS * min(3, descriptor.enable_vgpr_workitem_id + 1)) - 1


def resized(old: Kernel, new: Kernel) -> int:
    """The SGPR that tells the original the size of its scratch, if that size has changed."""
    size = old.descriptor.initial_sgprs.get("private_segment_size")
    sizes = {
        (each.descriptor.private_segment_fixed_size, each.metadata.private_segment_fixed_size)
        for each in (old, new)
    }
    return registers.sgpr_mask(size.start) if size and len(sizes) > 1 else 0
