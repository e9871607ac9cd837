"""What is the same about an instruction's step wherever it stands, worked out once for all kernels."""

from collections.abc import Collection
from functools import lru_cache, reduce
from operator import or_

from cdna.emulator.core.layout import Action, FaultKind
from cdna.emulator.handlers import load_handlers
from cdna.emulator.registers import RegisterFile
from cdna.emulator.semantics import semantics_of
from cdna.emulator.steps import record, stop_record
from cdna.isa import Flow, Instruction, access_of, registers
from cdna.isa.memory import MemoryOperation, Queue, Scope

_TO_UNSEEN_CODE = (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP)
_FALLS_THROUGH = (Flow.NEXT, Flow.BRANCH, Flow.CALL, Flow.INDIRECT_CALL)


class UnlinkedStep:
    __slots__ = (
        *("_instruction", "_names_agprs", "_record", "_sgprs", "_vgprs"),
        *("calls_host", "communicates", "falls_through", "handler", "jumps", "semantics", "sleeps"),
    )

    def __init__(self, instruction: Instruction) -> None:
        self._instruction = instruction
        self.semantics = semantics = semantics_of(instruction)  # None if the emulator lacks it
        action = semantics.action if semantics else None
        self.falls_through = instruction.flow in _FALLS_THROUGH or action is Action.ALU
        self.jumps = semantics is not None and instruction.displacement is not None
        self.sleeps = action is Action.SLEEP
        self.communicates = _communicates(instruction)
        self.calls_host = instruction.flow in _TO_UNSEEN_CODE or instruction.mnemonic.startswith("s_sendmsg")
        self.handler = None if semantics and semantics.variant else 0  # its address, once it is loaded
        used = reduce(
            or_, (each.mask for each in instruction.operands), instruction.reads | instruction.writes
        )
        self._vgprs, self._sgprs = registers.vgprs_used(used), registers.sgprs_used(used)
        self._names_agprs = bool(used & registers.ALL_AGPRS)
        self._record = None if semantics else stop_record(FaultKind.MISSING)

    def record(self, file: RegisterFile) -> bytes:
        """The allocation matters only to an instruction that uses AGPRs, or registers beyond it."""
        is_usual = self._vgprs <= file.rows and self._sgprs <= file.sgprs and not self._names_agprs
        if self._record and (is_usual or not self.semantics):
            return self._record
        assert self.semantics is not None
        made = record(self._instruction, self.semantics, file)
        if is_usual:
            self._record = made
        return made


unlinked_step = lru_cache(maxsize=1 << 15)(UnlinkedStep)


def load_handlers_of(steps: Collection[UnlinkedStep]) -> None:
    lacking = [step for step in steps if step.handler is None]
    variants = {step: step.semantics.variant for step in lacking if step.semantics and step.semantics.variant}
    addresses = load_handlers(variants.values())
    for step, variant in variants.items():
        step.handler = addresses[variant]


def _communicates(instruction: Instruction) -> bool:
    if instruction.flow in _TO_UNSEEN_CODE:
        return True
    access = access_of(instruction)
    if access is None or access.queue is Queue.DS:
        return False
    if access.operation in (MemoryOperation.LOAD, MemoryOperation.STORE):
        return Scope.SC1 in access.scope
    return not instruction.mnemonic.startswith(("s_memtime", "s_memrealtime"))
