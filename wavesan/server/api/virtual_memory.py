"""Reserving addresses and mapping memory there. A reservation is one buffer, of which parts can be used."""

from cdna.emulator import Emulator
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.streams import Touch, Use
from engines.streams.ranges import joined
from wavesan.server.api.memory import allocate
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import Call, Handlers
from wavesan.server.memory import Buffer, Mapping, MemoryKind, PhysicalMemory

serves = Handlers()

_GRANULE = 4096
_PROPERTIES = "3Ii"  # the start of hipMemAllocationProp, which ends in the device
_ACCESS = "IiI"  # hipMemAccessDesc


def _emulator(call: Call) -> Emulator:
    assert isinstance(call.process.backend.device, Emulator)
    return call.process.backend.device


def _require_granules(*numbers: int) -> None:
    if not numbers[0] or any(number % _GRANULE for number in numbers):
        raise Misuse(Status.InvalidValue, f"Sizes and addresses must be multiples of {_GRANULE:,} bytes.")


def _reservation(call: Call, address: int, size: int) -> Buffer:
    _require_granules(size, address)
    buffer = call.process.memory.buffers.place(address).buffer
    if buffer is None or buffer.mapped is None or address + size > buffer.host + buffer.size:
        raise Misuse(Status.InvalidValue, "The addresses are not all in one reservation.")
    return buffer


def _mappings(call: Call, address: int, size: int) -> dict[int, Mapping]:
    return {
        at: each
        for at, each in call.process.memory.mappings.items()
        if at < address + size and address < at + each.size
    }


def _covering(call: Call, address: int, size: int) -> dict[int, Mapping]:
    found = _mappings(call, address, size)
    if joined((at, at + each.size) for at, each in found.items()) != [(address, address + size)]:
        raise Misuse(Status.InvalidValue, "The addresses are not exactly those of one or more mappings.")
    return found


def _update(call: Call, buffer: Buffer) -> None:
    mappings = _mappings(call, buffer.host, buffer.size).items()
    spans = joined((at, at + each.size) for at, each in mappings if each.accessible)
    buffer.mapped = [range(start - buffer.host, end - buffer.host) for start, end in spans]
    _emulator(call).restrict(buffer.allocation, [range(*span) for span in spans])


@serves("hipMemGetAllocationGranularity", emulated_only=True)
def granularity(call: Call, out: int) -> None:
    call.give("N", out, _GRANULE)


@serves("hipMemAddressReserve", emulated_only=True)
def reserve(call: Call, out: int, size: int) -> None:
    """The address that the program would like is only a hint."""
    _require_granules(size)
    buffer = allocate(call, MemoryKind.DEVICE, size)
    _update(call, buffer)
    call.give("P", out, buffer.host)


@serves("hipMemAddressFree", emulated_only=True)
def free_addresses(call: Call, address: int, size: int) -> None:
    buffer = _reservation(call, address, size)
    if _mappings(call, address, size) or (address, size) != (buffer.host, buffer.size):
        raise Misuse(Status.InvalidValue, "Only a whole reservation can be freed, with nothing mapped in it.")
    buffer.freed_by = call.origin
    call.process.memory.release(buffer)


@serves("hipMemCreate", emulated_only=True)
def create(call: Call, out: int, size: int, properties: int) -> None:
    _require_granules(size)
    device = call.device(call.channel.unpack(_PROPERTIES, properties)[-1])
    call.give("P", out, call.process.memory.physical.add(PhysicalMemory(size, device)))


@serves("hipMemRelease", emulated_only=True)
def release(call: Call, handle: int) -> None:
    call.process.memory.physical.take(handle)


@serves("hipMemMap", emulated_only=True)
def map_memory(call: Call, address: int, size: int, offset: int, handle: int) -> None:
    buffer, physical = _reservation(call, address, size), call.process.memory.physical[handle]
    if offset or size > physical.size or _mappings(call, address, size):
        raise Misuse(
            Status.InvalidValue, "The addresses are mapped already, or the memory is too small for them."
        )
    if physical.is_mapped:  # races between two addresses of the same bytes could not be seen
        raise HipError(Status.NotSupported)
    physical.is_mapped, buffer.device = True, physical.device
    call.process.memory.mappings[address] = Mapping(physical, size)
    _emulator(call).mark_unwritten(address, size)
    if physical.saved:
        _emulator(call).write(address, physical.saved[:size])


@serves("hipMemSetAccess", emulated_only=True)
def set_access(call: Call, address: int, size: int, descriptions: int, count: int) -> None:
    buffer, flags = (
        _reservation(call, address, size),
        call.channel.unpack(_ACCESS * count, descriptions)[2::3],
    )
    for mapping in _covering(call, address, size).values():
        mapping.accessible = any(flags)
    _update(call, buffer)


@serves("hipMemUnmap", emulated_only=True)
def unmap(call: Call, address: int, size: int) -> None:
    buffer, process = _reservation(call, address, size), call.process
    call.wait_for_device(buffer.device)
    span = address - buffer.host, address - buffer.host + size
    for at, mapping in _covering(call, address, size).items():
        del process.memory.mappings[at]
        can_return = mapping.physical in process.memory.physical.values()
        mapping.physical.saved = _emulator(call).read(at, mapping.size) if can_return else None
        mapping.physical.is_mapped = False
    process.scheduler.on_host(call.name, [Touch(buffer.name, Use.WRITE, (span,))], call.origin)
    _update(call, buffer)
