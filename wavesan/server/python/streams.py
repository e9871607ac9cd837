"""Tells the stream checker of a torch program's work, by torch's rules of order.

No stream of torch's waits for the default stream, nor that for them, unless the program says so.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Touched
from engines.findings import Finding
from engines.streams import CallSite, Operation, StreamChecker, Touch, Use
from wavesan.frontend import messages
from wavesan.frontend.messages import Site, View
from wavesan.server.flags import listens, signals
from wavesan.server.python.reuse import Reuse
from wavesan.server.python.tensors import Runs, Storage, Storages

_HOST = "the host"
_IN_TORCH = "In torch, that is Stream.wait_stream or Stream.wait_event."
_REUSED = (
    "The tensor was freed while {user} still used it, and torch's allocator may give its memory to {heir} at "
    "once. Call Tensor.record_stream for that stream, or keep the tensor until its own stream has waited."
)


def _actor(stream: int) -> str:
    return {messages.HOST: _HOST, 0: "the default stream"}.get(stream) or f"stream {stream}"


class TorchStreams:
    def __init__(self, storages: Storages) -> None:
        self._storages, self._checker = storages, StreamChecker()
        self.reuse = Reuse()
        self._busy: set[str] = set()  # the streams that have been used since the host waited for all
        self._names: dict[str, str] = {}  # of the storages in findings, by their keys
        self._touched: list[Storage] = []  # by the operation that is being described
        self._heirs: dict[int, str] = {}  # for each finding about reused memory, by its index: the new tensor
        self._taken: list[int] = []  # the count of each finding when findings were last taken

    def order(
        self, event: messages.Recorded | messages.Waited | messages.Destroyed | messages.Synchronized
    ) -> None:
        checker = self._checker
        match event:
            case messages.Recorded(stream, token):
                checker.signal(self._enqueue(stream), token)
            case messages.Waited(stream, token):
                checker.wait(_actor(stream), token)
            case messages.Destroyed(token):
                checker.discard(token)
            case messages.Synchronized(messages.EVERY_STREAM):
                while self._busy:
                    checker.follow(_HOST, self._busy.pop())
                checker.settle(_HOST)
                self.reuse.forget_uses()
            case messages.Synchronized(stream):
                checker.follow(_HOST, _actor(stream))
                checker.settle(_HOST)

    def operator(self, event: messages.Operated) -> None:
        touches = (
            touch
            for use, views in ((Use.READ, event.read), (Use.WRITE, event.written))
            for view in views
            for touch in self._touch(view, use, view in event.indexed)
        )
        where = partial(_call_site, event.site)
        operation = Operation(self._enqueue(event.stream), event.name, tuple(touches), event.site, where)
        self._operate(operation, event.stream)

    def kernel(
        self, launch: messages.LaunchKernel, code: CodeObject, kernel: Kernel, footprint: Iterable[Touched]
    ) -> None:
        touches = []
        for each in footprint:
            if storage := self._storages.find(each.allocation.address):
                self._touched.append(storage)
                uses = (Use.READ, each.read), (Use.WRITE, each.written), (Use.ATOMIC, each.updated)
                touches += [
                    Touch(storage.key, use, tuple((span.start, span.stop) for span in spans))
                    for use, spans in uses
                    if spans
                ]
        flags = partial(signals, code, kernel.name), partial(listens, code, kernel.name)
        where = launch.site, partial(_call_site, launch.site)
        operation = Operation(self._enqueue(launch.stream), kernel.demangled, tuple(touches), *where, *flags)
        self._operate(operation, launch.stream)

    def findings(self) -> tuple[Finding, ...]:
        return self._checker.evidence().findings

    def take_findings(self) -> tuple[Finding, ...]:
        """Those that are new, or have been seen again, since the last call."""
        findings = self.findings()
        before = self._taken + [0] * (len(findings) - len(self._taken))
        self._taken = [finding.count for finding in findings]
        return tuple(
            self._in_torchs_words(replace(finding, count=finding.count - count), self._heirs.get(index))
            for index, (finding, count) in enumerate(zip(findings, before, strict=True))
            if finding.count > count
        )

    def _enqueue(self, stream: int) -> str:
        actor = _actor(stream)
        self._busy.add(actor)
        self._checker.follow(actor, _HOST)
        return actor

    def _touch(self, view: View, use: Use, indexed: bool) -> Iterator[Touch]:
        if view.run and (storage := self._storages.find(view.address)):
            self._touched.append(storage)
            start = view.address - storage.allocation.address
            if view.axes and view.rising:
                yield Touch(storage.key, use, Runs(view._replace(address=start)), indexed)
            else:
                yield Touch(storage.key, use, ((start, start + view.extent),), indexed or bool(view.axes))

    def _operate(self, operation: Operation, stream: int) -> None:
        touched, self._touched = self._touched, []
        for storage in touched:
            self.reuse.used(storage, stream)
        if len(self._busy) < 2:
            self._checker.operate(operation)
            return
        # A write to reused memory is also one to the tensor that had it before.
        previous = {each.key: self.reuse.previous[each] for each in touched if each in self.reuse.previous}
        overwrites = tuple(
            dataclasses.replace(touch, buffer=previous[touch.buffer].key)
            for touch in operation.touches
            if touch.use is Use.WRITE and touch.buffer in previous
        )
        known = len(self.findings())
        self._checker.operate(dataclasses.replace(operation, touches=operation.touches + overwrites))
        names = {each.key: each.name for each in (*touched, *previous.values())}
        heirs = {old.key: names[key] for key, old in previous.items()}
        for index, finding in enumerate(self.findings()[known:], known):
            assert finding.bytes is not None and finding.bytes.buffer is not None
            self._names[finding.bytes.buffer] = names[finding.bytes.buffer]
            if finding.bytes.buffer in heirs:
                self._heirs[index] = heirs[finding.bytes.buffer]

    def _in_torchs_words(self, finding: Finding, heir: str | None) -> Finding:
        assert finding.bytes is not None and finding.bytes.buffer is not None
        memory = replace(finding.bytes, buffer=self._names.get(finding.bytes.buffer, finding.bytes.buffer))
        reused = heir and _REUSED.format(user=finding.accesses[0].stream, heir=heir)
        return replace(finding, bytes=memory, message=reused or f"{finding.message} {_IN_TORCH}")


def _call_site(site: Site) -> CallSite:
    return CallSite(site.line, site.function, site.file or None, site.line or None)
