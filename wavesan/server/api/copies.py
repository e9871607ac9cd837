"""Copies and fills. Which of them the host waits for follows ihipMemcpy and ihipMemset in ROCm's runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum

from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import work
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.streams import HipStream, Work
from wavesan.server.work import PitchedRange

serves = Handlers()


class Direction(IntEnum):
    """hipMemcpyKind."""

    HtoH = 0
    HtoD = 1
    DtoH = 2
    DtoD = 3
    Default = abi.COPY_DEFAULT
    DtoDNoCU = 1024

    @property
    def from_device(self) -> bool:
        return self.name.startswith("Dto")

    @property
    def to_device(self) -> bool:
        return "toD" in self.name


_HOST_MEMORY, _DEVICE_MEMORY, _ARRAY_MEMORY = 1, 2, 10  # of hipMemoryType
_DRIVER_KINDS = {  # by the types of the source and the target
    (_HOST_MEMORY, _HOST_MEMORY): Direction.HtoH,
    (_HOST_MEMORY, _DEVICE_MEMORY): Direction.HtoD,
    (_DEVICE_MEMORY, _HOST_MEMORY): Direction.DtoH,
    (_DEVICE_MEMORY, _DEVICE_MEMORY): Direction.DtoD,
}
_STAGING_BYTES = 1 << 20  # stagedXferSize_
_DIRECTED = ("hipMemcpyHtoD", "hipMemcpyDtoH", "hipMemcpyDtoD")
_COHERENT = (abi.FINE_GRAINED, abi.SIGNAL_MEMORY, abi.UNCACHED)


def direction_of(kind: int) -> Direction:
    try:
        return Direction(kind)
    except ValueError:
        raise Misuse(Status.InvalidMemcpyDirection, f"{kind} is no hipMemcpyKind.") from None


def _queue(call: Call, stream: int) -> HipStream:
    """`stream` is garbage unless the call's name says that it has one."""
    return call.queue(stream if call.name.endswith(("Async", "WithStream")) else 0)


@contextmanager
def _ordered_even_if_refused(call: Call, queue: HipStream) -> Iterator[None]:
    """The runtime applies the null stream's rule before it looks at the pointers."""
    try:
        yield
    except Misuse:
        if not queue.capture:
            call.process.timeline.submit(queue)
        raise


def _refuse_pageable(call: Call, *sides: PitchedRange) -> None:
    if any(each.start.buffer is None for each in sides):
        raise Misuse(Status.InvalidValue, "The direction names the device, but a pointer is not its memory.")


def copy_work(call: Call, target: PitchedRange, source: PitchedRange, direction: Direction) -> Work:
    """The CPU takes part in a copy within the host, and in one of pageable memory."""
    to, of = target.start.buffer, source.start.buffer
    if to and of and to.device != of.device and not (to.on_host or of.on_host):
        call.process.memory.peer_access.copied |= {to, of}
    # Between pinned buffers the GPU makes a linear copy, and the CPU one of rows. Only a graph shows that.
    by_cpu = to is None or of is None or (to.on_host and of.on_host and target.pitch > 0)
    return replace(work.copy(call.process, call.origin, target, source), direction=direction, by_cpu=by_cpu)


def _copy(
    call: Call,
    queue: HipStream,
    target: PitchedRange,
    source: PitchedRange,
    direction: Direction,
    waits: bool,
) -> None:
    """`waits` says whether the host waits even if the CPU has no part in the copy."""
    to, of = target.start.buffer, source.start.buffer
    is_small = target.width * target.height * target.depth <= _STAGING_BYTES
    if call.name.endswith("Async") and not of and to and not to.on_host and is_small and not queue.capture:
        call.submit(queue, work.staged_copy(call.process, call.origin, target, source))
        return
    copy = copy_work(call, target, source, direction)
    waits = waits or copy.by_cpu or bool(to and of and to.on_host and of.on_host)
    if (task := call.submit(queue, copy)) and waits:
        call.wait([task])


def linear_sides(
    call: Call, target: int, source: int, size: int, kind: int
) -> tuple[PitchedRange, PitchedRange, Direction]:
    call.require(target and source, "A pointer is null.")
    direction = direction_of(kind)
    to, of = (PitchedRange.at(call.process, address, size) for address in (target, source))
    if direction not in (Direction.HtoH, Direction.Default) and not (to.start.buffer or of.start.buffer):
        _refuse_pageable(call, to)
    return to, of, direction


def _copy_bytes(call: Call, target: int, source: int, size: int, kind: int, stream: int) -> None:
    queue, asynchronous = _queue(call, stream), call.name.endswith("Async")
    if asynchronous and not queue.capture:
        direction_of(kind)
    if not size and not queue.capture:  # it still applies the null stream's rule
        call.process.timeline.submit(queue)
    if size:
        with _ordered_even_if_refused(call, queue):
            sides = linear_sides(call, target, source, size, kind)
        to, of = sides[0].start.buffer, sides[1].start.buffer
        within_device = to and of and not (to.on_host or of.on_host) and to.device == of.device
        _copy(call, queue, *sides, waits=not (asynchronous or within_device))


@serves("hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream")
def memcpy(call: Call, target: int, source: int, size: int, kind: U32, stream: int) -> None:
    _copy_bytes(call, target, source, size, kind, stream)


@serves(*_DIRECTED, *(f"{name}Async" for name in _DIRECTED))
def memcpy_directed(call: Call, target: int, source: int, size: int, stream: int) -> None:
    direction = Direction[call.name.removeprefix("hipMemcpy").removesuffix("Async")]
    _copy_bytes(call, target, source, size, direction, stream)


@serves("hipMemcpyPeer", "hipMemcpyPeerAsync")
def memcpy_peer(call: Call, target: int, to: U32, source: int, of: U32, size: int, stream: int) -> None:
    call.device(max(to, of))
    _copy_bytes(call, target, source, size, Direction.DtoD, stream)


def _copy_rows(
    call: Call, queue: HipStream, target: PitchedRange, source: PitchedRange, direction: Direction
) -> None:
    """Unlike a linear copy, it goes by the direction that it is given."""
    if not target.width * target.height * target.depth:
        return
    _refuse_pageable(call, *[target] * direction.to_device, *[source] * direction.from_device)
    returns_early = call.name.endswith("Async") or (direction.from_device and direction.to_device)
    _copy(call, queue, target, source, direction, waits=direction is Direction.HtoH or not returns_early)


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
    queue = _queue(call, stream)
    if queue.capture:  # it becomes a 3D node
        call.require(target and source, "A pointer is null.")
        _require_pitch(call, min(pitch, stride), width, Status.InvalidValue)
    direction = direction_of(kind)
    if width and height:
        _require_pitch(call, min(pitch, stride), width, Status.InvalidPitchValue)
        with _ordered_even_if_refused(call, queue):
            to = PitchedRange.at(call.process, target, width, height, pitch)
            of = PitchedRange.at(call.process, source, width, height, stride)
            _copy_rows(call, queue, to, of, direction)


def _require_pitch(call: Call, pitch: int, width: int, status: Status) -> None:
    call.require(pitch >= width, f"The pitch, {pitch:,}, is less than the width, {width:,}.", status)


def sides_of_3d(call: Call, parameters: int) -> tuple[PitchedRange, PitchedRange, Direction]:
    """The target, the source and the direction in a hipMemcpy3DParms, or in the driver's HIP_MEMCPY3D."""
    call.require(parameters, "The pointer to its parameters is null.")
    if "Drv" in call.name:
        fields = call.channel.unpack(abi.DRIVER_COPY_3D, parameters)
        sides = [
            (host if kind == _HOST_MEMORY else device, x, y, z, pitch, rows)
            for x, y, z, _, kind, host, device, _, pitch, rows in (fields[10:20], fields[:10])
        ]
        has_array, kind = _ARRAY_MEMORY in (fields[4], fields[14]), _DRIVER_KINDS.get((fields[4], fields[14]))
    else:
        *values, kind = call.channel.unpack(f"{abi.COPY_3D}I", parameters)
        fields = tuple(values)
        sides = [
            (pointer, x, y, z, pitch, rows)
            for _, x, y, z, pointer, pitch, _, rows in (fields[8:16], fields[:8])
        ]
        has_array = bool(fields[0] or fields[8])
        for _, x, _, _, pitch, _ in () if has_array else sides:
            _require_pitch(call, pitch, x + fields[-3], Status.InvalidValue)
    if has_array:  # of a texture
        raise HipError(Status.NotSupported)
    call.require(all(pointer for pointer, *_ in sides), "A pointer is null.")
    direction = Direction.Default if kind is None else direction_of(kind)
    width, height, depth = fields[-3:]
    target, source = (
        PitchedRange.at(call.process, pointer + x + (y + z * rows) * pitch, width, height, pitch, depth, rows)
        for pointer, x, y, z, pitch, rows in sides
    )
    if direction not in (Direction.HtoH, Direction.Default) and not (
        target.start.buffer or source.start.buffer
    ):
        _refuse_pageable(call, target)
    return target, source, direction


@serves("hipMemcpy3D", "hipMemcpy3DAsync", "hipDrvMemcpy3D", "hipDrvMemcpy3DAsync")
def memcpy_3d(call: Call, parameters: int, stream: int) -> None:
    _copy_rows(call, _queue(call, stream), *sides_of_3d(call, parameters))


def _in_variable(call: Call, symbol: int, offset: int, size: int, kind: int, stream: int) -> int:
    _queue(call, stream)
    direction = direction_of(kind)
    call.require(
        direction.to_device if "To" in call.name else direction.from_device,
        f"The direction is {direction.name}, but must name the device for the variable.",
        Status.InvalidMemcpyDirection,
    )
    buffer = call.process.code.variable(call.process.code.variables[symbol], call.thread.device)
    if offset + size > buffer.size:
        raise buffer.overrun(offset, size)
    return buffer.host + offset


@serves("hipMemcpyToSymbol", "hipMemcpyToSymbolAsync")
def memcpy_to_symbol(
    call: Call, symbol: int, source: int, size: int, offset: int, kind: U32, stream: int
) -> None:
    _copy_bytes(call, _in_variable(call, symbol, offset, size, kind, stream), source, size, kind, stream)


@serves("hipMemcpyFromSymbol", "hipMemcpyFromSymbolAsync")
def memcpy_from_symbol(
    call: Call, target: int, symbol: int, size: int, offset: int, kind: U32, stream: int
) -> None:
    _copy_bytes(call, target, _in_variable(call, symbol, offset, size, kind, stream), size, kind, stream)


def pattern(value: int, size: int) -> bytes:
    return value.to_bytes(4, "little")[:size]


def _fill(call: Call, stream: int, element: bytes, address: int, width: int, *rest: int) -> None:
    """The last arguments are those of a PitchedRange."""
    queue = _queue(call, stream)
    if not width or 0 in rest[::2]:
        return
    target = PitchedRange.at(call.process, address, width, *rest)
    fill, buffer = work.fill(call.process, call.origin, target, element), target.start.buffer
    assert buffer is not None
    # Even the plain call returns early, when it fills ordinary device memory from an allocation's start.
    is_plain = not buffer.on_host and buffer.flags not in _COHERENT and not target.start.offset
    if (task := call.submit(queue, fill)) and (fill.by_cpu or not (is_plain or call.name.endswith("Async"))):
        call.wait([task])


@serves(*(f"hipMemset{width}{end}" for width in ("", "D8", "D16", "D32") for end in ("", "Async")))
def memset(call: Call, target: int, value: U32, count: int, stream: int) -> None:
    size = 4 if "D32" in call.name else 2 if "D16" in call.name else 1
    _fill(call, stream, pattern(value, size), target, count * size)


@serves("hipMemset2D", "hipMemset2DAsync")
def memset_2d(call: Call, target: int, pitch: int, value: U32, width: int, height: int, stream: int) -> None:
    _fill(call, stream, pattern(value, 1), target, width, height, pitch)


@serves("hipMemset3D", "hipMemset3DAsync")
def memset_3d(call: Call, value: U32, stream: int) -> None:
    target, pitch, _, rows, width, height, depth = call.words[6:13]  # two records, passed on the stack
    _fill(call, stream, pattern(value, 1), target, width, height, pitch, depth, rows)
