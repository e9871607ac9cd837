"""Allocating, registering and freeing memory, and asking about pointers."""

from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.streams import Touch, Use
from wavesan.server import work
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.memory import Buffer, MemoryKind
from wavesan.server.properties import MEMORY_BYTES

serves = Handlers()

_PITCH_ALIGNMENT = 256
_DEFAULT_POOL = 0x5600_0000
_CONTIGUOUS = 4  # the last flag of hipExtMallocWithFlags
_COHERENT_AND_NOT = 0xC000_0000  # hipHostMallocCoherent and hipHostMallocNonCoherent
_ATTACHMENTS = (1, 2)  # hipMemAttachGlobal and hipMemAttachHost
_REGISTER_FLAGS = 0x8000_000F
_POOLED = ("hipMallocAsync", "hipMallocFromPoolAsync")
_LAST_ATTRIBUTE = 17  # of hipPointer_attribute


def allocate(
    call: Call, kind: MemoryKind, size: int, flags: int = 0, name: str = "", device: int | None = None
) -> Buffer:
    process, device = call.process, call.thread.device if device is None else device
    if size > MEMORY_BYTES:
        raise HipError(Status.OutOfMemory)
    allocation = process.backend.allocate(kind, size, name or process.memory.new_name(call.name), flags)
    return process.memory.add(Buffer(kind, device, allocation, allocation.address, flags, call.origin))


def _give_new(
    call: Call, out: int, kind: MemoryKind, size: int, flags: int = 0, device: int | None = None
) -> Buffer | None:
    call.give("P", out, 0)
    buffer = allocate(call, kind, size, flags, device=device) if size else None
    if buffer:
        call.give("P", out, buffer.host)
    return buffer


@serves("hipMalloc", "hipExtMallocWithFlags")
def malloc(call: Call, out: int, size: int, flags: U32) -> None:
    flags = 0 if call.name == "hipMalloc" else flags
    call.require(flags <= _CONTIGUOUS, f"{flags} is no kind of device memory.")
    call.require(flags != abi.SIGNAL_MEMORY or size == 8, "Signal memory has 8 bytes.")
    _give_new(call, out, MemoryKind.DEVICE, size, flags)


@serves("hipMallocPitch", "hipMemAllocPitch")
def malloc_pitch(call: Call, out: int, pitch: int, width: int, height: int) -> None:
    width += -width % _PITCH_ALIGNMENT
    call.require_result(out, pitch)
    if _give_new(call, out, MemoryKind.DEVICE, width * height):
        call.give("N", pitch, width)


@serves("hipMalloc3D")
def malloc_3d(call: Call, out: int) -> None:
    width, height, depth = call.words[6:9]  # a hipExtent is passed on the stack
    pitch = width + -width % _PITCH_ALIGNMENT
    call.give("4N", out, 0, pitch, width, height)
    _give_new(call, out, MemoryKind.DEVICE, pitch * height * depth)


@serves("hipHostMalloc", "hipHostAlloc", "hipExtHostAlloc", "hipMallocHost", "hipMemAllocHost")
def host_malloc(call: Call, out: int, size: int, flags: U32) -> None:
    flags = 0 if call.name.endswith("Host") else flags
    call.require(
        not size or ~flags & _COHERENT_AND_NOT, "The flags ask for coherent and non-coherent memory."
    )
    _give_new(call, out, MemoryKind.PINNED, size, flags)


@serves("hipMallocManaged")
def malloc_managed(call: Call, out: int, size: int, flags: U32) -> None:
    call.require(size, "Managed memory cannot be empty.")
    call.require(flags in _ATTACHMENTS, f"{flags} is neither hipMemAttachGlobal nor hipMemAttachHost.")
    _give_new(call, out, MemoryKind.MANAGED, size, flags)


@serves("hipMallocAsync")
def malloc_async(call: Call, out: int, size: int, stream: int) -> None:
    """Nothing is pooled: every allocation is new, so a stale pointer never meets a later buffer."""
    queue = call.queue(stream)
    if buffer := _give_new(call, out, MemoryKind.DEVICE, size, device=queue.device):
        birth = work.lifetime(call.origin, buffer, Use.WRITE)
        (call.submit if queue.capture or queue.null else call.process.timeline.submit_alone)(queue, birth)


@serves("hipMallocFromPoolAsync")
def malloc_from_pool(call: Call, out: int, size: int, pool: int, stream: int) -> None:
    malloc_async(call, out, size, stream)


def _to_free(call: Call, pointer: int) -> Buffer:
    unregisters = call.name == "hipHostUnregister"
    status = Status.HostMemoryNotRegistered if unregisters else Status.InvalidValue
    buffer, around = (
        call.process.memory.buffers.starting_at(pointer),
        call.process.memory.buffers.place(pointer),
    )
    if buffer is None:
        call.process.memory.refuse_if_freed(pointer, status)
        if around.buffer is None:
            raise Misuse(status, f"HIP has no memory at {pointer:#x}.")
        reason = f"The pointer lies {around.offset:,} bytes into {around.buffer.name}."
        raise Misuse(status, reason, ("allocated", around.buffer.allocated_by))
    is_own = call.process.memory.is_own(buffer) and buffer.mapped is None
    if not is_own or (buffer.kind is MemoryKind.REGISTERED) != unregisters:
        raise Misuse(
            status, f"{buffer.name} is not for this call to free.", ("allocated", buffer.allocated_by)
        )
    return buffer


@serves("hipFreeAsync")
def free_async(call: Call, pointer: int, stream: int) -> None:
    if pointer:
        queue, buffer = call.queue(stream), _to_free(call, pointer)
        if not queue.capture and buffer.allocated_by and buffer.allocated_by.name not in _POOLED:
            free(call, pointer)
            return
        # Memory that a graph frees must still be there at its next launch.
        use = Use.WRITE if queue.capture else Use.FREE
        if task := call.submit(queue, work.lifetime(call.origin, buffer, use)):
            buffer.freed_by = call.origin
            call.process.memory.freed.append((buffer, task))


@serves("hipFree", "hipHostFree", "hipFreeHost", "hipHostUnregister")
def free(call: Call, pointer: int) -> None:
    """The runtime first waits for every stream that could still use the memory."""
    if not pointer:
        call.require(call.name != "hipHostUnregister", "The pointer is null.")
        return
    buffer = _to_free(call, pointer)
    call.wait_for_device(None if buffer.on_host else buffer.device)
    buffer = _to_free(call, pointer)  # another thread may have freed it meanwhile
    buffer.freed_by = call.origin
    call.process.scheduler.on_host(
        call.name, [Touch(buffer.name, Use.FREE, ((0, buffer.size),))], call.origin
    )
    call.process.memory.release(buffer)


@serves("hipHostRegister")
def register(call: Call, pointer: int, size: int, flags: U32) -> None:
    process = call.process
    call.require(pointer and size, "The pointer is null, or the size is 0.")
    call.require(not flags & ~_REGISTER_FLAGS, f"{flags:#x} holds an unknown flag.")
    if process.memory.buffers.place(pointer).buffer or process.memory.buffers.within(pointer, pointer + size):
        raise HipError(Status.HostMemoryAlreadyRegistered)
    allocation = process.backend.register(pointer, size, process.memory.new_name(call.name), flags)
    process.memory.add(
        Buffer(MemoryKind.REGISTERED, call.thread.device, allocation, pointer, flags, call.origin)
    )


def _known(call: Call, pointer: int, status: Status = Status.InvalidValue) -> tuple[Buffer, int]:
    place = call.process.memory.buffers.place(pointer)
    if place.buffer is None:
        raise Misuse(status, f"HIP has no memory at {pointer:#x}.")
    return place.buffer, place.offset


def _flags(buffer: Buffer) -> int:
    """As the runtime remembers them."""
    return 0 if buffer.kind is MemoryKind.MANAGED else buffer.flags


def _memory_type(buffer: Buffer) -> int:
    return {MemoryKind.REGISTERED: MemoryKind.PINNED, MemoryKind.VARIABLE: MemoryKind.DEVICE}.get(
        buffer.kind, buffer.kind
    )


@serves("hipHostGetDevicePointer", emulated_only=True)
def device_pointer(call: Call, out: int, pointer: int, flags: U32) -> None:
    call.require(not flags, "The flags must be 0.")
    buffer, offset = _known(call, pointer)
    call.give("P", out, buffer.allocation.address + offset)


@serves("hipPointerGetAttributes", emulated_only=True)
def pointer_attributes(call: Call, out: int, pointer: int) -> None:
    if call.process.memory.buffers.place(pointer).buffer is None:
        call.give(abi.POINTER_ATTRIBUTES, out, 0, -2, 0, 0, 0, 0)  # unregistered memory, of no device
        return
    buffer, offset = _known(call, pointer)
    pointers = buffer.allocation.address + offset, buffer.host + offset if buffer.on_host else 0
    call.give(
        abi.POINTER_ATTRIBUTES,
        out,
        _memory_type(buffer),
        buffer.device,
        *pointers,
        buffer.kind is MemoryKind.MANAGED,
        _flags(buffer),
    )


@serves("hipPointerGetAttribute", emulated_only=True)
def pointer_attribute(call: Call, out: int, attribute: U32, pointer: int) -> None:
    call.require(0 < attribute <= _LAST_ATTRIBUTE, f"{attribute} is no hipPointer_attribute.")
    if attribute == 16 and pointer and call.process.memory.buffers.place(pointer).buffer is None:
        call.give("I", out, 0)
        return
    buffer, offset = _known(call, pointer)
    answers = {  # by hipPointer_attribute
        2: ("I", MemoryKind.PINNED if buffer.on_host else MemoryKind.DEVICE),
        3: ("P", buffer.allocation.address + offset),
        4: ("P", buffer.host + offset if buffer.on_host else 0),
        6: ("?", False),
        8: ("?", buffer.kind is MemoryKind.MANAGED),
        9: ("i", buffer.device),
        11: ("P", pointer - offset),
        12: ("N", buffer.size),
        13: ("?", True),
        16: ("I", _flags(buffer)),
    }
    if attribute not in answers:
        raise HipError(Status.NotSupported)
    call.give(answers[attribute][0], out, answers[attribute][1])
    call.require(attribute != 4 or buffer.on_host or "Drv" in call.name, "Device memory has no host pointer.")


@serves("hipDrvPointerGetAttributes", emulated_only=True)
def several_attributes(call: Call, count: U32, attributes: int, outs: int, pointer: int) -> None:
    asked = zip(
        call.channel.unpack(f"{count}P", outs), call.channel.unpack(f"{count}I", attributes), strict=True
    )
    for out, attribute in asked:
        pointer_attribute(call, out, attribute, pointer)


@serves("hipHostGetFlags", emulated_only=True)
def host_flags(call: Call, out: int, pointer: int) -> None:
    buffer, _ = _known(call, pointer)
    call.require(
        buffer.kind in (MemoryKind.PINNED, MemoryKind.MANAGED), "HIP has not allocated it on the host."
    )
    call.give("I", out, _flags(buffer))


@serves("hipMemGetAddressRange", emulated_only=True)
def address_range(call: Call, base: int, size: int, pointer: int) -> None:
    buffer, offset = _known(call, pointer, Status.NotFound)
    call.give_if_asked("P", base, pointer - offset)
    call.give_if_asked("N", size, buffer.size)


@serves("hipMemPtrGetInfo", emulated_only=True)
def pointer_size(call: Call, pointer: int, out: int) -> None:
    call.give("N", out, _known(call, pointer)[0].size)


@serves("hipMemGetInfo", emulated_only=True)
def memory_info(call: Call, unused: int, total: int) -> None:
    used = sum(each.size for each in call.process.memory.buffers if each.device == call.thread.device)
    call.give_if_asked("N", unused, max(MEMORY_BYTES - used, 0))
    call.give_if_asked("N", total, MEMORY_BYTES)


@serves("hipMemPrefetchAsync", "hipMemAdvise", "hipMemPoolTrimTo", "hipMemPoolDestroy", emulated_only=True)
@serves("hipMemPrefetchAsync_v2", "hipMemAdvise_v2", emulated_only=True)
@serves("hipDeviceSetMemPool", "hipStreamAttachMemAsync", emulated_only=True)
def advise(call: Call) -> None:
    """All of the emulator's memory is equally near, and in no pool."""


@serves("hipMemPoolSetAccess", emulated_only=True)
def share_pool(call: Call) -> None:
    call.process.memory.peer_access.pools_are_shared = True


@serves("hipMemPoolCreate", emulated_only=True)
def create_pool(call: Call) -> None:
    call.new_handle()


@serves("hipDeviceGetDefaultMemPool", "hipDeviceGetMemPool", emulated_only=True)
def default_pool(call: Call, out: int, device: U32) -> None:
    call.give("P", out, _DEFAULT_POOL + call.device(device))


def _pool_layout(attribute: int) -> str:
    return "i" if attribute <= 3 else "Q"  # three switches, then sizes


@serves("hipMemPoolSetAttribute", emulated_only=True)
def set_pool_attribute(call: Call, pool: int, attribute: U32, value: int) -> None:
    (call.process.settings[pool, attribute],) = call.channel.unpack(_pool_layout(attribute), value)


@serves("hipMemPoolGetAttribute", emulated_only=True)
def get_pool_attribute(call: Call, pool: int, attribute: U32, out: int) -> None:
    call.give(_pool_layout(attribute), out, call.process.settings.get((pool, attribute), 0))
