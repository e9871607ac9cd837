"""Building, capturing and launching graphs. They are the server's own on either device."""

import struct

from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import work
from wavesan.server.api.copies import pattern
from wavesan.server.api.launches import items, kernel_work
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.streams import Capture, GraphNode, HipGraph, Work
from wavesan.server.work import PitchedRange

serves = Handlers()

_HOST_MEMORY = 1  # hipMemoryTypeHost


@serves("hipGraphCreate")
def create(call: Call, out: int) -> None:
    call.give("P", out, call.process.graphs.add(HipGraph()))


@serves("hipGraphDestroy", "hipGraphExecDestroy")
def destroy(call: Call, graph: int) -> None:
    call.process.graphs.take(graph)


@serves("hipGraphInstantiate", "hipGraphInstantiateWithFlags", "hipGraphClone")
def instantiate(call: Call, out: int, graph: int) -> None:
    call.give("P", out, call.process.graphs.add(call.process.graphs[graph].instantiate()))


@serves("hipGraphExecUpdate")
def update(call: Call, executable: int, graph: int, culprit: int, result: int) -> None:
    """Any change succeeds here, also one of shape."""
    call.process.graphs[executable].nodes = call.process.graphs[graph].instantiate().nodes
    call.give_if_asked("P", culprit, 0)
    call.give_if_asked("i", result, 0)


@serves("hipGraphLaunch")
def launch(call: Call, graph: int, stream: int) -> None:
    if call.stream(stream).capture:
        raise HipError(Status.NotSupported)
    call.process.timeline.launch_graph(call.process.graphs[graph], call.stream(stream))


@serves("hipGraphGetNodes")
def get_nodes(call: Call, graph: int, out: int, count: int) -> None:
    nodes = call.process.graphs[graph].nodes
    if out:
        nodes = nodes[: call.channel.unpack("N", count)[0]]
        call.give(f"{len(nodes)}P", out, *map(call.process.nodes.add, nodes))
    call.give("N", count, len(nodes))


def _nodes(call: Call, array: int, count: int) -> list[GraphNode]:
    return [call.process.nodes[handle] for handle in call.channel.unpack(f"{count}P", array)]


@serves("hipGraphAddDependencies")
def add_dependencies(call: Call, graph: int, earlier: int, later: int, count: int) -> None:
    for first, second in zip(_nodes(call, earlier, count), _nodes(call, later, count), strict=True):
        second.after.append(first)


def _add(call: Call, node: GraphNode) -> None:
    """Every call that adds a node starts with the same four arguments."""
    out, graph, dependencies, count = call.words[:4]
    node.after = _nodes(call, dependencies, count)
    call.give("P", out, call.process.nodes.add(call.process.graphs[graph].add(node)))


@serves("hipGraphAddEmptyNode")
def add_empty(call: Call) -> None:
    _add(call, GraphNode())


@serves("hipGraphAddEventRecordNode", "hipGraphAddEventWaitNode")
def add_event(call: Call) -> None:
    event = call.process.events[call.words[4]]
    _add(call, GraphNode(records=event) if "Record" in call.name else GraphNode(awaits=event))


@serves("hipGraphAddKernelNode")
def add_kernel(call: Call) -> None:
    width, height, depth, extra, function, x, y, z, parameters, lds = call.channel.unpack(
        abi.KERNEL_NODE, call.words[4]
    )
    block = width, height, depth
    _add(call, GraphNode(kernel_work(call, function, items((x, y, z), block), block, lds, parameters, extra)))


@serves("hipGraphAddHostNode")
def add_host_function(call: Call) -> None:
    _add(
        call,
        GraphNode(
            work.host_function(call.process, call.origin, *call.channel.unpack(abi.HOST_NODE, call.words[4]))
        ),
    )


@serves("hipGraphAddMemsetNode")
def add_fill(call: Call) -> None:
    target, size, height, pitch, value, width = call.channel.unpack(abi.FILL_NODE, call.words[4])
    if size not in (1, 2, 4):
        raise HipError(Status.InvalidValue)
    rows = PitchedRange.at(call.process, target, width * size, height, pitch)
    _add(call, GraphNode(work.fill(call.process, call.origin, rows, pattern(value, size))))


def _copy(call: Call, sides: list[tuple[int, int]], width: int, height: int = 1, depth: int = 1) -> Work:
    """`sides` has the address and pitch of the target, and then of the source."""
    if depth > 1 or not all(address for address, _ in sides):  # volumes, and texture arrays
        raise HipError(Status.NotSupported)
    target, source = (
        PitchedRange.at(call.process, address, width, height, pitch) for address, pitch in sides
    )
    return work.copy(call.process, call.origin, target, source)


@serves("hipGraphAddMemcpyNode1D")
def add_copy_1d(call: Call) -> None:
    target, source, size = call.words[4:7]
    _add(call, GraphNode(_copy(call, [(target, 0), (source, 0)], size)))


@serves("hipGraphAddMemcpyNode")
def add_copy(call: Call) -> None:
    """Each side of hipMemcpy3DParms is an array, a position and a pitched pointer."""
    fields = call.channel.unpack(abi.COPY_3D, call.words[4])
    sides = [
        (pointer + x + (y + z * rows) * pitch if pointer else 0, pitch)
        for _, x, y, z, pointer, pitch, _, rows in (fields[8:16], fields[:8])
    ]
    _add(call, GraphNode(_copy(call, sides, *fields[16:])))


@serves("hipDrvGraphAddMemcpyNode")
def add_driver_copy(call: Call) -> None:
    """Each side of HIP_MEMCPY3D is a position, a level, a type, three pointers, a pitch and a height."""
    fields = call.channel.unpack(abi.DRIVER_COPY_3D, call.words[4])
    sides = [
        ((host if kind == _HOST_MEMORY else device) + x + (y + z * rows) * pitch, pitch)
        for x, y, z, _, kind, host, device, _, pitch, rows in (fields[10:20], fields[:10])
    ]
    _add(call, GraphNode(_copy(call, sides, *fields[20:])))


@serves("hipStreamBeginCapture")
def begin_capture(call: Call, handle: int, mode: U32) -> None:
    stream = call.stream(handle)
    if stream.capture or stream.null:
        raise HipError(Status.StreamCaptureUnsupported if stream.null else Status.IllegalState)
    stream.capture = Capture(HipGraph(), stream)


@serves("hipStreamEndCapture")
def end_capture(call: Call, handle: int, out: int) -> None:
    capture = call.stream(handle).capture
    if capture is None or capture.origin is not call.stream(handle):
        raise HipError(Status.StreamCaptureUnmatched if capture else Status.IllegalState)
    for stream in call.process.timeline.streams:
        if stream.capture and stream.capture.graph is capture.graph:
            stream.capture = None
    call.give("P", out, call.process.graphs.handle_of(capture.graph))


@serves("hipStreamIsCapturing", "hipStreamGetCaptureInfo")
def is_capturing(call: Call, handle: int, out: int, identity: int) -> None:
    capture = call.stream(handle).capture
    call.give("i", out, capture is not None)
    if capture and "Info" in call.name:
        call.give_if_asked("Q", identity, id(capture.graph))


@serves("hipStreamGetCaptureInfo_v2")
def capture_details(
    call: Call, handle: int, out: int, identity: int, graph: int, nodes: int, count: int
) -> None:
    is_capturing(call, handle, out, identity)
    if capture := call.stream(handle).capture:
        process = call.process
        call.give_if_asked("P", graph, process.graphs.handle_of(capture.graph))
        call.give_if_asked("N", count, len(capture.frontier))
        if nodes:
            handles = struct.pack(f"{len(capture.frontier)}P", *map(process.nodes.add, capture.frontier))
            call.give("P", nodes, process.libc.place(handles))


@serves("hipGraphUpload", "hipThreadExchangeStreamCaptureMode")
def prepare(call: Call) -> None:
    """A graph needs no upload here, and no capture mode forbids any call."""
