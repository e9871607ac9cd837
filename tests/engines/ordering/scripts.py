"""Writes event streams by hand, for testing the ordering model with no emulator."""

import numpy as np

from cdna import native
from cdna.events import AddressForm, Effect, Event, EventKind, Part, Queue, Scope, Space
from engines.ordering import DispatchInfo, OrderingModel

GLOBAL_BASE = 0x7F00_0000_0000


class Script:
    """Waves are named (workgroup, wave). Sites are numbered in the order of the calls, unless given."""

    def __init__(self, workgroups=2, waves=2, **info):
        self.info = {
            "workgroups": workgroups,
            "waves": waves,
            "lds_bytes": 4096,
            "site_limit": 1 << 20,
            **info,
        }
        self.events, self.patterns = [], {}
        self.waves = [(group, wave) for group in range(workgroups) for wave in range(waves)]
        for who in self.waves:
            self.event(who, EventKind.START, operand=waves)

    def event(self, who, kind, queue=Queue.VECTOR, scope=0, operand=0, parts=(), site=None, base=0):
        site = site or 4 * (len(self.events) + 1)
        body = b"".join(parts)
        header = native.ctype(Event)(native.sizeof(Event) + len(body), kind, queue, scope, len(parts), *who)
        header.operand, header.site = operand, site
        if kind == EventKind.LDS_READ:
            header.parts, header.sequence = 1, base
        self.events.append((who[0], bytes(header) + body))
        return site

    def access(
        self, who, queue, space, effect, at=0, width=4, value=None, scope=0, site=None, patterned=False
    ):
        """`at` and `value` are one lane's, or lists with one entry a lane."""
        at = np.atleast_1d(at).astype(np.uint64) + np.uint64(GLOBAL_BASE if space == Space.GLOBAL else 0)
        part = native.ctype(Part)((1 << len(at)) - 1, 0, 0, width, space, effect, AddressForm.ABSOLUTE)
        payload = self._give_pattern(who, part, at) if patterned else np.resize(at, 64).tobytes()
        if (part.form, queue, effect) == (AddressForm.REPEATED, Queue.DS, Effect.LOAD):
            return self.event(who, EventKind.LDS_READ, queue, operand=part.pattern, site=site, base=part.base)
        if effect == Effect.STORE:
            value = len(self.events) % 256 * 0x01010101 if value is None else value
            payload += np.resize(np.array(value, np.uint32), 64).tobytes() * -(-width // 4)
        part.has_values = effect == Effect.STORE
        part.size = native.sizeof(Part) + len(payload)
        return self.event(who, EventKind.ACCESS, queue, scope, parts=[bytes(part) + payload], site=site)

    def _give_pattern(self, who, part, at):
        offsets = (at - at.min()).astype(np.uint32)
        key = who[0], part.width, offsets.tobytes()
        part.form = AddressForm.REPEATED if key in self.patterns else AddressForm.DEFINED
        part.base, part.pattern = int(at.min()), self.patterns.setdefault(key, len(self.patterns))
        part.is_disjoint = bool((np.diff(np.sort(offsets)) >= part.width).all())
        return np.resize(offsets, 64).tobytes() * (part.form == AddressForm.DEFINED)

    def lds(self, who, effect, at=0, queue=Queue.DS, **options):
        return self.access(who, queue, Space.LDS, effect, at, **options)

    def memory(self, who, effect, at=0, queue=Queue.VECTOR, **options):
        return self.access(who, queue, Space.GLOBAL, effect, at, **options)

    def wait(self, who, vmcnt=63, lgkmcnt=15):
        return self.event(who, EventKind.WAIT, operand=vmcnt | lgkmcnt << 8)

    def barrier(self, group=0):
        return [self.event(who, EventKind.BARRIER) for who in self.waves if who[0] == group]

    def release(self, who, scope=Scope.SC1):
        self.event(who, EventKind.WRITE_BACK, scope=scope)
        self.wait(who, vmcnt=0)

    def acquire(self, who, scope=Scope.SC1):
        self.event(who, EventKind.INVALIDATE, scope=scope)

    def end(self, who):
        self.waves.remove(who)
        self.event(who, EventKind.END)

    def check(self, threads=1, **options):
        model = OrderingModel(DispatchInfo(**self.info), **options)
        for thread in range(threads):
            model.consume(b"".join(data for group, data in self.events if group % threads == thread), thread)
        return model.finish()

    def faults(self, **options):
        result = self.check(**options)
        assert result.losses == ()
        return sorted(conflict.fault.name for conflict in result.conflicts)
