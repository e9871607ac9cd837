"""Works out which registers a hook's probes need, and checks that they follow the probe ABI."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from cdna.isa import Encoding, File, Flow, Instruction, Operand, Target, Unit, registers, wait_of
from cdna.isa.registers import EXEC_MASK, M0_MASK, VCC_MASK, VGPR0
from patcher.assembly import (
    AssemblyLine,
    RegisterSlot,
    SampleRegisters,
    names_in,
    statements,
    with_prefixed_labels,
    with_values,
)
from patcher.probes import Hook, Probe, ProbeError, Tuple, sgprs

SITE, EXEC, SKIPPED, BUFFER = "site", "exec", "skipped", "buffer"
SKIP = "probe0.skip"  # a guard's way out, with the prefix that its labels get

_CACHED = 1 << 13
_WAITS = ("s_waitcnt", "s_nop")
_BUILT_IN = {EXEC: sgprs(2), SKIPPED: sgprs(1)}
_NUMBERED_REGISTER = re.compile(r"(?<![\w{.])[sva](\d+\b|\[)")
_NUMBERED = registers.ALL_SGPRS | registers.ALL_VECTORS

State = tuple[tuple[str, Tuple], ...]


class Position(Enum):
    GUARD = auto()
    BEFORE = auto()
    INSTEAD = auto()
    AFTER = auto()
    AROUND = auto()  # before and after, with the same temporaries


@dataclass(frozen=True, eq=False)
class Demand:
    """What the planner must find for one or two probes. Interned, so that like probes share a window."""

    clobbers: tuple[int, ...]  # of each probe
    temporaries: State
    state: State  # what they use of it
    writes_state: frozenset[str]
    reads: int  # of the kernel's EXEC, VCC and M0
    uses_exec: bool
    uses_skipped: bool
    always_runs: bool


@dataclass(frozen=True, eq=False)
class Needs:
    """The one or two probes that share a window."""

    position: Position
    demand: Demand
    texts: tuple[str, ...]
    operands: tuple[RegisterSlot, ...]
    constants: tuple[str, ...]
    named_outright: int  # registers, which only a replacement has
    only_waits: bool  # so VSKIP and VGPR indexing do not concern it


class HookRequest(NamedTuple):
    """One hook, as the planner works with it."""

    needs: tuple[Needs, ...]  # in the order of execution
    operands: int  # their registers


class Reader:
    """Reads each probe once, whatever the number of sites, kernels and objects."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._forget()

    def _forget(self) -> None:
        self._needs: dict[tuple[object, ...], tuple[Needs, ...]] = {}
        self._demands: dict[object, Demand] = {}

    @staticmethod
    @lru_cache(maxsize=_CACHED)
    def names(probe: Probe | None) -> frozenset[str]:
        return frozenset(names_in(probe.text if probe else ""))

    def request(self, hook: Hook, state: State, instruction: Instruction | None) -> HookRequest:
        """`instruction` is the hooked one, which only a replacement depends on."""
        mask, kinds = 0, []
        for name, operand in hook.operands.items():
            if operand.is_register:
                mask |= registers.span(operand.number, operand.dwords)
                kinds.append((name, operand.file, operand.dwords))
            else:
                kinds.append((name, operand.file, operand.value))
        replaced = (hook, instruction) if hook.instead else None
        key = (hook.guard, hook.before, hook.after, replaced, hook.carry, state, *kinds, *hook.constants)
        needs = self._needs.get(key)
        if needs is None:
            if len(self._needs) >= _CACHED:
                self._forget()
            needs = self._needs[key] = self._read_hook(hook, dict(state), mask, instruction)
        return HookRequest(needs, mask)

    def _read_hook(
        self, hook: Hook, state: Mapping[str, Tuple], operands: int, instruction: Instruction | None
    ) -> tuple[Needs, ...]:
        if hook.guard and (hook.carry or not hook.before):
            raise ProbeError("A guard needs a `before` to skip, and one that carries nothing.")
        if hook.carry and hook.instead:
            raise ProbeError("A hook cannot carry temporaries across a replacement.")
        if hook.carry and hook.before and hook.after:
            return (self._read(Position.AROUND, (hook.before, hook.after), hook, state),)
        needs = []
        if hook.guard:
            needs.append(self._read(Position.GUARD, (hook.guard,), hook, state))
        if hook.before:
            needs.append(self._read(Position.BEFORE, (hook.before,), hook, state))
        if hook.instead and instruction:
            own = operands | instruction.reads & _NUMBERED | instruction.writes
            needs.append(self._read(Position.INSTEAD, (hook.instead,), hook, state, own))
        if hook.after:
            needs.append(self._read(Position.AFTER, (hook.after,), hook, state))
        return tuple(needs)

    def _read(
        self,
        position: Position,
        probes: tuple[Probe, ...],
        hook: Hook,
        state: Mapping[str, Tuple],
        own: int = 0,
    ) -> Needs:
        """`own` is what a replacement may use of the kernel's registers."""
        replaces = position is Position.INSTEAD
        used = frozenset[str]().union(*map(self.names, probes))
        temporaries = _temporaries(probes)
        _check_names([*temporaries, *state, *hook.operands, *hook.constants, *_BUILT_IN, SITE])
        temporaries = {name: each for name, each in temporaries.items() if name in used}
        state = {name: each for name, each in state.items() if name in used}
        spelled, operands = _operands(hook.operands, outright=replaces)
        constants = tuple(name for name in (*hook.constants, SITE) if name in used)
        slots = [slot_for(name, each) for name, each in (temporaries | state | _BUILT_IN).items()]
        sample = SampleRegisters(self._target, [*slots, *operands], constants, own)
        ours = sum(sample.masks[name] for name in (*temporaries, *state))
        texts, reads, writes = [], 0, 0
        for index, probe in enumerate(probes):
            if not replaces and (found := _NUMBERED_REGISTER.search("\n".join(statements(probe.text)))):
                raise ProbeError(f"A probe names the register {found[0]}, but only the patcher picks them.")
            texts.append(with_prefixed_labels(with_values(probe.text, spelled), f"probe{index}"))
            lines = sample.read(texts[-1] + f"\n{SKIP}:" * (position is Position.GUARD))
            _check_code(lines, ours | own | probe.clobbers.value, own)
            defined = 0
            for line in lines:
                if line.instruction:
                    reads |= line.instruction.reads & ~defined
                    writes |= line.instruction.writes
                    defined |= line.instruction.writes
        if replaces and (stray := reads & _NUMBERED & ~own & ~sum(sample.masks.values())):
            raise ProbeError(f"A replacement reads {registers.describe(stray)}, which it was not given.")
        fields = (
            tuple(probe.clobbers.value & ~own for probe in probes),
            tuple(temporaries.items()),
            tuple(state.items()),
            frozenset(name for name in state if sample.masks[name] & writes),
            reads & (VCC_MASK | M0_MASK | EXEC_MASK),
            EXEC in used,
            SKIPPED in used,
            any(SKIPPED in self.names(each) for each in (hook.guard, hook.before, hook.instead, hook.after)),
        )
        demand = self._demands.setdefault(fields, Demand(*fields))
        only_waits = all(each.startswith(_WAITS) for text in texts for each in statements(text))
        return Needs(position, demand, tuple(texts), tuple(operands), constants, own, only_waits)


reader_for = cache(Reader)


@cache
def slot_for(name: str, wanted: Tuple) -> RegisterSlot:
    return RegisterSlot(name, VGPR0 if wanted.vector else 0, wanted.count)


def _temporaries(probes: tuple[Probe, ...]) -> dict[str, Tuple]:
    merged: dict[str, Tuple] = {}
    for probe in probes:
        for name, wanted in probe.temporaries.items():
            if merged.setdefault(name, wanted) != wanted:
                raise ProbeError(f"The carried temporary {name} has two different shapes.")
    return merged


def _check_names(names: list[str]) -> None:
    for name in names:
        if name.startswith("__"):
            raise ProbeError(f"Names such as {name}, with two leading underscores, are the patcher's.")
        if names.count(name) > 1:
            raise ProbeError(f"The name {name} is declared twice, or is built in.")


def _operands(
    operands: Mapping[str, Operand], *, outright: bool
) -> tuple[dict[str, tuple[int, int] | str], list[RegisterSlot]]:
    """Those that go into the text, and slots for the others."""
    spelled: dict[str, tuple[int, int] | str] = {}
    slots = []
    for name, operand in operands.items():
        if operand.file is File.SPECIAL:
            raise ProbeError(f"The operand {name} is a read-only source, which a probe names outright.")
        if not operand.is_register:
            spelled[name] = str(operand.signed)
        elif outright:
            spelled[name] = operand.number, operand.dwords
        else:
            slots.append(RegisterSlot(name, operand.number - operand.index, operand.dwords))
    return spelled, slots


def _check_code(lines: list[AssemblyLine], writable: int, own: int) -> None:
    loading = {Unit.VMEM: 0, Unit.LDS: 0}  # by counter: vmcnt and lgkmcnt
    for text, instruction, label in lines:
        if instruction is None:
            continue
        if stray := instruction.writes & ~writable:
            what = "a register" if stray & _NUMBERED else registers.describe(stray)
            raise ProbeError(f"`{text}` writes {what} that its probe may not.")
        if instruction.flow not in (Flow.NEXT, Flow.TRAP) and not label:
            raise ProbeError(f"`{text}` leaves its probe.")
        if instruction.encoding is Encoding.SCRATCH and not own:
            raise ProbeError(f"`{text}` uses scratch, which is the kernel's and the patcher's.")
        if instruction.unit is Unit.VMEM:
            loading[Unit.VMEM] |= instruction.writes
        if instruction.unit in (Unit.LDS, Unit.SMEM) or instruction.encoding is Encoding.FLAT:
            loading[Unit.LDS] |= instruction.writes
        if wait := wait_of(instruction):
            loading[Unit.VMEM] *= wait.vmcnt > 0
            loading[Unit.LDS] *= wait.lgkmcnt > 0
    if (loading[Unit.VMEM] | loading[Unit.LDS]) & ~own:
        raise ProbeError("A probe ends before it has waited for all of its loads.")
