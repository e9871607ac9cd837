"""Explains what the emulator itself found as findings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from cdna import emulator
from cdna.codeobject import CodeObject
from cdna.device import Device, Fault, Launch
from cdna.isa import access_of
from engines.findings import Access, Bytes, Finding, FindingKind, Missing, Severity
from engines.locations import describe, instruction_at, mention
from engines.races import bytes_at, wait_for

_STUCK_WAVES_SHOWN = 64
_USES = {"address": "an address", "branch": "a branch", "store": "arithmetic that is stored"}


def findings_of(
    faults: Iterable[Fault], code: CodeObject, launch: Launch, device: Device | None
) -> list[Finding]:
    """A missing instruction and a spent budget are no findings: they only leave the dispatch unfinished."""
    explainer = _Explainer(code, launch, device)
    return [finding for fault in faults if (finding := explainer.finding(fault))]


@dataclass(frozen=True)
class _Explainer:
    code: CodeObject
    launch: Launch
    device: Device | None

    def finding(self, fault: Fault) -> Finding | None:
        match fault:
            case emulator.EarlyUse():
                return self._early_use(fault)
            case emulator.OutOfBounds():
                return self._out_of_bounds(fault)
            case emulator.Hang():
                return self._hang(fault)
            case emulator.LdsOutOfRange():
                message = (
                    f"The access lies beyond the workgroup's {fault.limit:,} bytes of LDS, "
                    "where a read gives 0 and a write is dropped."
                )
                memory = Bytes(buffer=None, start=fault.address, size=fault.size)
                return self._make(
                    fault, FindingKind.OUT_OF_BOUNDS, "lds", message, memory=memory, severity=Severity.WARNING
                )
            case emulator.RegisterOutOfRange():
                message = f"The kernel's descriptor does not allocate {fault.register}."
                return self._make(fault, FindingKind.OUT_OF_BOUNDS, "register", message)
            case emulator.RanOffCode():
                message = "Control goes on from here to an address that holds no code."
                return self._make(fault, FindingKind.OUT_OF_BOUNDS, "code", message)
            case emulator.UninitializedUse():
                accesses = self._access(fault, fault.load, "read"), self._access(fault, fault.site, "use")
                message = (
                    f"No wave has written the LDS that is read, and its value reaches {_USES[fault.use]}."
                )
                return self._make(fault, FindingKind.UNINITIALIZED_READ, "lds", message, accesses)
            case emulator.Trap():
                message = f"The wave trapped with code {fault.code}, as for a failed assert or an abort."
                message += f" It said: {fault.message.strip()}" if fault.message else ""
                return self._make(fault, FindingKind.TRAP, None, message)
        return None

    def _access(self, actor: Fault | emulator.StuckWave, site: int, action: str) -> Access:
        return describe(self.code, self.launch.kernel, site, action, actor.workgroup, actor.wave)

    def _make(
        self,
        fault: Fault,
        kind: FindingKind,
        space: str | None,
        message: str,
        accesses: tuple[Access, ...] = (),
        memory: Bytes | None = None,
        severity: Severity = Severity.ERROR,
    ) -> Finding:
        return Finding(
            kind=kind,
            severity=severity,
            space=space,
            group=f"{self.launch.kernel.name}: {message}",
            count=fault.count,
            accesses=accesses or (self._access(fault, fault.site, "at"),),
            message=message,
            bytes=memory,
        )

    def _early_use(self, fault: emulator.EarlyUse) -> Finding:
        load = self._access(fault, fault.load, "load")
        use = self._access(fault, fault.site, "overwrite" if fault.overwrites else "use")
        instruction = instruction_at(self.code, fault.load)
        access = access_of(instruction) if instruction else None
        wait = wait_for(access.queue) if access else "s_waitcnt"
        verb = "overwritten" if fault.overwrites else "used"
        return Finding(
            kind=FindingKind.MISSING_WAIT,
            severity=Severity.ERROR,
            space="register",
            missing=Missing.WAIT,
            group=f"{self.launch.kernel.name}: {wait} after {load.offset:#x}",
            count=fault.count,
            accesses=(load, use),
            message=f"A register is {verb} before its load is in: {wait} belongs before {mention(use)}.",
            place=describe(self.code, self.launch.kernel, fault.site),
            distance=fault.distance,
            tags=("latency",),
        )

    def _out_of_bounds(self, fault: emulator.OutOfBounds) -> Finding:
        action, near = "write" if fault.writes else "read", fault.allocation
        memory = Bytes(buffer=None, start=fault.address, size=fault.size)
        if fault.space == "scratch":
            message = f"The {action} lies outside the lane's scratch memory."
        elif near is None:
            message = (
                f"The {action} is to {'a null pointer' if fault.address < 1 << 16 else 'no allocation'}."
            )
        elif fault.read_only:
            memory = bytes_at(self.device, fault.address, fault.size)
            message = f"The write is to {near.name or 'memory'}, which is read-only."
        else:
            memory = Bytes(buffer=near.name or None, start=fault.address - near.address, size=fault.size)
            side = "before the start" if fault.address < near.address else "past the end"
            message = f"The {action} lies {side} of {near.name or 'a buffer'}, which has {near.size:,} bytes."
        accesses = (self._access(fault, fault.site, action),)
        return self._make(fault, FindingKind.OUT_OF_BOUNDS, fault.space, message, accesses, memory)

    def _hang(self, fault: emulator.Hang) -> Finding:
        # One wave for each place comes first, so that a long list never hides a place.
        firsts = {wave.site: wave for wave in reversed(fault.waves)}
        ranked = sorted(fault.waves, key=lambda wave: (firsts[wave.site] is not wave, wave.at_barrier))
        shown = ranked[: max(_STUCK_WAVES_SHOWN, len(firsts))]
        waiting = sum(wave.at_barrier for wave in fault.waves)
        message = f"No wave can ever end. Spinning: {len(fault.waves) - waiting:,}; at a barrier: {waiting:,}"
        if fault.unstarted:
            message += f"; workgroups with no room to start until others end: {fault.unstarted:,}"
        accesses = tuple(
            self._access(wave, wave.site, "waits" if wave.at_barrier else "spins") for wave in shown
        )
        return self._make(fault, FindingKind.HANG, None, f"{message}.", accesses)
