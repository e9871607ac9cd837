"""Copies and fills. Which of them the host waits for follows ihipMemcpy and ihipMemset in ROCm's runtime."""

from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import work
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.memory import MemoryKind
from wavesan.server.work import PitchedRange

serves = Handlers()

_HOST_TO_HOST, _WITHOUT_COMPUTE_UNITS = 0, 1024  # of hipMemcpyKind
_HOST_MEMORY = 1  # hipMemoryTypeHost
_STAGING_BYTES = 1 << 20  # stagedXferSize_
_DIRECTED = ("hipMemcpyHtoD", "hipMemcpyDtoH", "hipMemcpyDtoD")


def _copy(call: Call, target: PitchedRange, source: PitchedRange, stream: int) -> None:
    """`stream` is garbage unless the call's name says that it has one."""
    asynchronous = call.name.endswith("Async")
    queue = call.stream(stream if asynchronous or call.name.endswith("WithStream") else 0)
    if not target.width * target.height * target.depth:
        return
    to, of = target.start.buffer, source.start.buffer
    is_small = target.width * target.height * target.depth <= _STAGING_BYTES
    if asynchronous and of is None and to and not to.on_host and is_small and not queue.capture:
        call.submit(queue, work.staged_copy(call.process, call.origin, target, source))
        return
    task = call.submit(queue, work.copy(call.process, call.origin, target, source))
    if to is None or of is None:
        waits = True  # pageable memory makes any other copy synchronous
    elif {to.kind, of.kind} <= {MemoryKind.PINNED, MemoryKind.REGISTERED}:
        waits = True  # the CPU makes this copy
    else:
        waits = not asynchronous and (to.on_host or of.on_host or to.device != of.device)
    if task and waits:
        call.wait([task])


def _copy_bytes(call: Call, target: int, source: int, size: int, stream: int) -> None:
    _copy(
        call, PitchedRange.at(call.process, target, size), PitchedRange.at(call.process, source, size), stream
    )


@serves("hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream")
def memcpy(call: Call, target: int, source: int, size: int, kind: U32, stream: int) -> None:
    if size and kind > abi.COPY_DEFAULT and kind != _WITHOUT_COMPUTE_UNITS:
        raise Misuse(Status.InvalidMemcpyDirection, f"{kind} is no hipMemcpyKind.")
    places = [call.process.memory.buffers.place(each) for each in (target, source)]
    if size and kind not in (_HOST_TO_HOST, abi.COPY_DEFAULT) and not any(each.buffer for each in places):
        for address in (target, source):
            call.process.memory.refuse_if_freed(address)
        raise Misuse(
            Status.InvalidValue, "The direction names the device, but neither pointer is its memory."
        )
    _copy_bytes(call, target, source, size, stream)


@serves(*_DIRECTED, *(f"{name}Async" for name in _DIRECTED))
def memcpy_directed(call: Call, target: int, source: int, size: int, stream: int) -> None:
    _copy_bytes(call, target, source, size, stream)


@serves("hipMemcpyPeer", "hipMemcpyPeerAsync")
def memcpy_peer(call: Call, target: int, to: U32, source: int, of: U32, size: int, stream: int) -> None:
    call.device(max(to, of))
    _copy_bytes(call, target, source, size, stream)


@serves("hipMemcpy2D", "hipMemcpy2DAsync")
def memcpy_2d(
    call: Call,
    target: int,
    pitch: int,
    source: int,
    stride: int,
    width: int,
    height: int,
    kind: U32,
    stream: int,
) -> None:
    process = call.process
    _copy(
        call,
        PitchedRange.at(process, target, width, height, pitch),
        PitchedRange.at(process, source, width, height, stride),
        stream,
    )


def sides_of_3d(call: Call, parameters: int, by_driver: bool) -> tuple[PitchedRange, PitchedRange]:
    """The target and the source in a hipMemcpy3DParms, or in a HIP_MEMCPY3D."""
    if by_driver:
        fields = call.channel.unpack(abi.DRIVER_COPY_3D, parameters)
        sides = [
            (host if kind == _HOST_MEMORY else device, x, y, z, pitch, rows)
            for x, y, z, _, kind, host, device, _, pitch, rows in (fields[10:20], fields[:10])
        ]
    else:
        fields = call.channel.unpack(abi.COPY_3D, parameters)
        sides = [
            (pointer, x, y, z, pitch, rows)
            for _, x, y, z, pointer, pitch, _, rows in (fields[8:16], fields[:8])
        ]
    if not all(pointer for pointer, *_ in sides):  # texture arrays
        raise HipError(Status.NotSupported)
    width, height, depth = fields[-3:]
    target, source = (
        PitchedRange.at(call.process, pointer + x + (y + z * rows) * pitch, width, height, pitch, depth, rows)
        for pointer, x, y, z, pitch, rows in sides
    )
    return target, source


@serves("hipMemcpy3D", "hipMemcpy3DAsync", "hipDrvMemcpy3D", "hipDrvMemcpy3DAsync")
def memcpy_3d(call: Call, parameters: int, stream: int) -> None:
    _copy(call, *sides_of_3d(call, parameters, "Drv" in call.name), stream)


def _in_variable(call: Call, symbol: int, offset: int, size: int) -> int:
    buffer = call.process.code.variable(call.process.code.variables[symbol], call.thread.device)
    if offset + size > buffer.size:
        raise buffer.overrun(offset, size)
    return buffer.host + offset


@serves("hipMemcpyToSymbol", "hipMemcpyToSymbolAsync")
def memcpy_to_symbol(
    call: Call, symbol: int, source: int, size: int, offset: int, kind: U32, stream: int
) -> None:
    _copy_bytes(call, _in_variable(call, symbol, offset, size), source, size, stream)


@serves("hipMemcpyFromSymbol", "hipMemcpyFromSymbolAsync")
def memcpy_from_symbol(
    call: Call, target: int, symbol: int, size: int, offset: int, kind: U32, stream: int
) -> None:
    _copy_bytes(call, target, _in_variable(call, symbol, offset, size), size, stream)


def pattern(value: int, size: int) -> bytes:
    return value.to_bytes(4, "little")[:size]


def _fill(call: Call, target: PitchedRange, element: bytes, stream: int) -> None:
    asynchronous, buffer = call.name.endswith("Async"), target.start.buffer
    queue = call.stream(stream if asynchronous else 0)
    task = call.submit(queue, work.fill(call.process, call.origin, target, element))
    # Even the plain call returns early, when it fills device memory from the start of an allocation.
    if task and not asynchronous and buffer and (buffer.on_host or target.start.offset):
        call.wait([task])


@serves(*(f"hipMemset{width}{end}" for width in ("", "D8", "D16", "D32") for end in ("", "Async")))
def memset(call: Call, target: int, value: U32, count: int, stream: int) -> None:
    size = 4 if "D32" in call.name else 2 if "D16" in call.name else 1
    _fill(call, PitchedRange.at(call.process, target, count * size), pattern(value, size), stream)


@serves("hipMemset2D", "hipMemset2DAsync")
def memset_2d(call: Call, target: int, pitch: int, value: U32, width: int, height: int, stream: int) -> None:
    _fill(call, PitchedRange.at(call.process, target, width, height, pitch), pattern(value, 1), stream)


@serves("hipMemset3D", "hipMemset3DAsync")
def memset_3d(call: Call, value: U32, stream: int) -> None:
    target, pitch, _, rows, width, height, depth = call.words[6:13]  # two records, passed on the stack
    _fill(
        call,
        PitchedRange.at(call.process, target, width, height, pitch, depth, rows),
        pattern(value, 1),
        stream,
    )
