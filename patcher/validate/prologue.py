"""Proves that the prologue hands the kernel the registers that its own descriptor promised."""

from __future__ import annotations

from functools import lru_cache

from cdna.codeobject import Descriptor, Kernel
from cdna.isa import registers
from cdna.isa.registers import VGPR0
from patcher.validate.stretch import Stretch, SymbolicRun
from patcher.validate.terms import SymbolicState, Tag, Term

_ID_BITS = 10
# Set up by the hardware whatever the descriptor says.
_ALWAYS_SET = registers.EXEC_MASK | registers.MODE_MASK | registers.span(registers.FLAT_SCRATCH, 4)


def run(stretch: Stretch, descriptor: Descriptor) -> SymbolicRun:
    """Runs each prologue once for each set of entry registers, which many kernels share."""
    return _run(stretch, (*_initial(descriptor).items(), (VGPR0, (_ids(descriptor), None))))


@lru_cache(maxsize=1 << 10)
def _run(stretch: Stretch, values: tuple[tuple[int, Term], ...]) -> SymbolicRun:
    state = SymbolicState()
    for number, value in values:
        state.set(number, value)
    return stretch.run([state])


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
