"""Handles through which processes share device memory and events. All of them map a buffer at one address."""

import struct
from typing import TypeVar

from cdna.hip.abi import Status
from wavesan.server.api_misuse import Misuse
from wavesan.server.backends import Emulated
from wavesan.server.call import Call, Handlers
from wavesan.server.memory import Buffer, MemoryKind
from wavesan.server.streams import HipEvent

serves = Handlers()

T = TypeVar("T", Buffer, HipEvent)

_HANDLE = struct.Struct("<8sQQ40x")  # a mark, the number of what was exported, and an offset into it
_MARK = b"wavesan1"
_INTERPROCESS = 4  # hipEventInterprocess


def _export(call: Call, out: int, item: Buffer | HipEvent, offset: int = 0) -> None:
    exported = call.process.system.exported
    if item not in exported:
        exported.append(item)
    call.give(f"{_HANDLE.size}s", out, _HANDLE.pack(_MARK, exported.index(item), offset))


def _imported(call: Call, kind: type[T]) -> tuple[T, int]:
    """The handle is passed by value, on the stack."""
    mark, number, offset = _HANDLE.unpack(struct.pack("<8Q", *call.words[6:14]))
    exported = call.process.system.exported
    if mark == _MARK and number < len(exported) and isinstance(item := exported[number], kind):
        return item, offset
    raise Misuse(Status.InvalidValue, "The handle is not one that a process of this run has exported.")


@serves("hipIpcGetMemHandle", emulated_only=True)
def export_memory(call: Call, out: int, pointer: int) -> None:
    place = call.process.memory.buffers.place(pointer)
    if place.buffer is None or place.buffer.kind is not MemoryKind.DEVICE:
        raise Misuse(Status.InvalidValue, "Only device memory from hipMalloc and its like can be exported.")
    place.buffer.is_shared = True
    _export(call, out, place.buffer, place.offset)


@serves("hipIpcOpenMemHandle", emulated_only=True)
def open_memory(call: Call, out: int) -> None:
    (buffer, offset), process = _imported(call, Buffer), call.process
    assert isinstance(process.backend, Emulated)
    if process.memory.is_own(buffer):
        raise Misuse(Status.InvalidContext, "A process cannot open a handle that it has exported itself.")
    if buffer.freed_by or not buffer.holders:
        raise Misuse(Status.InvalidValue, f"{buffer.name} has been freed already.", ("free", buffer.freed_by))
    if not process.memory.opened[buffer]:
        process.backend.map(buffer.allocation)
        process.memory.buffers.add(buffer)
        buffer.holders += 1
    process.memory.opened[buffer] += 1
    call.give("P", out, buffer.host + offset)


@serves("hipIpcCloseMemHandle", emulated_only=True)
def close_memory(call: Call, pointer: int) -> None:
    process, buffer = call.process, call.process.memory.buffers.place(pointer).buffer
    if buffer is None or not process.memory.opened[buffer]:
        raise Misuse(
            Status.InvalidValue, "The pointer does not come from hipIpcOpenMemHandle, or is closed already."
        )
    call.wait_for_device()
    process.memory.opened[buffer] -= 1
    if not process.memory.opened[buffer]:
        del process.memory.opened[buffer]
        process.memory.release(buffer)


@serves("hipIpcGetEventHandle", emulated_only=True)
def export_event(call: Call, out: int, handle: int) -> None:
    event = call.process.events[handle]
    if not event.flags & _INTERPROCESS:
        raise Misuse(Status.InvalidConfiguration, "The event was not made with hipEventInterprocess.")
    _export(call, out, event)


@serves("hipIpcOpenEventHandle", emulated_only=True)
def open_event(call: Call) -> None:
    event, _ = _imported(call, HipEvent)
    call.process.events[call.new_handle()] = event
