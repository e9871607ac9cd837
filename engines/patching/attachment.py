"""Gives a patched object's probes a tool buffer that nobody reads, so that another engine can watch them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, runtime_checkable

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch, Module
from engines.patching.patched_object import is_outdated
from patcher import abi
from patcher.manifest import read_manifest
from patcher.probes import UnknownInstrumenter, find_instrumenter


@runtime_checkable
class Attachable(Protocol):
    """An instrumenter whose probes can do their work with no host."""

    def unattended_buffer(self, device: Device, launch: Launch, original: CodeObject) -> Allocation: ...


@contextmanager
def attach(code: CodeObject, device: Device, module: Module, launch: Launch) -> Iterator[Allocation | None]:
    """Around one dispatch of `code`. Gives the buffer; None if there are no probes, or they stay dormant."""
    buffer = _buffer(code, device, module, launch)
    if buffer is None:
        yield None
        return
    device.mark_tool(buffer)
    table = module.variable(abi.TABLE_SYMBOL)
    device.write(table.address, abi.armed_table([buffer.address]))
    try:
        yield buffer
    finally:
        device.write(table.address, abi.armed_table([]))
        device.free(buffer)


def _buffer(code: CodeObject, device: Device, module: Module, launch: Launch) -> Allocation | None:
    manifest = read_manifest(code.data)
    if manifest is None or manifest.mutant or manifest.kernel(launch.kernel.name) is None:
        return None
    table = module.variable(abi.TABLE_SYMBOL)
    if abi.read_claims(device.read(table.address, table.size)).keys:
        return None  # whoever armed the table has a buffer of their own
    try:
        instrumenter = find_instrumenter(manifest.engine)
    except UnknownInstrumenter:
        return None
    if is_outdated(manifest, instrumenter) or not isinstance(instrumenter, Attachable):
        return None
    return instrumenter.unattended_buffer(device, launch, CodeObject(manifest.restore(code.data)))
