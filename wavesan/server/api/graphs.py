"""Building, capturing and launching graphs. They are the server's own on either device."""

import struct

from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import work
from wavesan.server.api.copies import pattern, sides_of_3d
from wavesan.server.api.launches import items, kernel_work
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.capture import require_valid
from wavesan.server.streams import Capture, CaptureMode, CaptureSession, GraphNode, HipGraph
from wavesan.server.work import PitchedRange

serves = Handlers()

_TOPOLOGY_CHANGED, _TYPE_CHANGED = 2, 3  # of hipGraphExecUpdateResult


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
    """Only the parameters of nodes may change."""
    old, new = call.process.graphs[executable].nodes, call.process.graphs[graph].instantiate().nodes
    outcome = _TOPOLOGY_CHANGED * (len(old) != len(new))
    for before, after in zip(old, new, strict=False):
        outcome = outcome or _TYPE_CHANGED * (before.kind != after.kind)
        outcome = outcome or _TOPOLOGY_CHANGED * (len(before.after) != len(after.after))
    call.give("P", culprit, 0)
    call.give("i", result, outcome)
    if outcome:
        raise Misuse(
            Status.GraphExecUpdateFailure, "The new graph has another shape than the one it is to update."
        )
    call.process.graphs[executable].nodes = new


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


@serves("hipGraphAddMemcpyNode1D")
def add_copy_1d(call: Call) -> None:
    target, source, size = call.words[4:7]
    sides = (PitchedRange.at(call.process, address, size) for address in (target, source))
    _add(call, GraphNode(work.copy(call.process, call.origin, *sides)))


@serves("hipGraphAddMemcpyNode", "hipDrvGraphAddMemcpyNode")
def add_copy(call: Call) -> None:
    sides = sides_of_3d(call, call.words[4], "Drv" in call.name)
    _add(call, GraphNode(work.copy(call.process, call.origin, *sides)))


def _mode(number: int) -> CaptureMode:
    if number > max(CaptureMode):
        raise Misuse(Status.InvalidValue, f"{number} is no hipStreamCaptureMode.")
    return CaptureMode(number)


@serves("hipStreamBeginCapture")
def begin_capture(call: Call, handle: int, mode: U32) -> None:
    stream = call.stream(handle)
    if stream.null:
        raise Misuse(Status.StreamCaptureUnsupported, "The null stream cannot be captured.")
    if stream.capture:
        begun = "begins capture", stream.capture.session.begun_by
        raise Misuse(Status.IllegalState, "The stream is being captured already.", begun)
    stream.capture = Capture(HipGraph(), stream, CaptureSession(_mode(mode), call.caller.thread, call.origin))
    call.process.captures.append(stream.capture.session)


@serves("hipStreamEndCapture")
def end_capture(call: Call, handle: int, out: int) -> None:
    capture = call.stream(handle).capture
    if capture is None:
        raise Misuse(Status.IllegalState, "The stream is not being captured.")
    session, begun = capture.session, ("begins capture", capture.session.begun_by)
    if capture.origin is not call.stream(handle):
        raise Misuse(Status.StreamCaptureUnmatched, "The capture began on another stream.", begun)
    if session.mode is not CaptureMode.RELAXED and session.thread != call.caller.thread:
        raise Misuse(Status.StreamCaptureWrongThread, "The capture began on another thread.", begun)
    for stream in call.process.timeline.streams:
        if stream.capture and stream.capture.session is session:
            stream.capture = None
    call.process.captures.remove(session)
    call.give("P", out, 0)
    require_valid(capture)
    joined = {*capture.frontier, *(earlier for node in capture.graph.nodes for earlier in node.after)}
    if loose := [node.work.origin for node in session.captured if node not in joined and node.work]:
        reason = "Another stream joined the capture, and the first one never waits for its last work."
        raise Misuse(Status.StreamCaptureUnjoined, reason, ("not joined", loose[0]))
    call.give("P", out, call.process.graphs.handle_of(capture.graph))


@serves("hipStreamIsCapturing", "hipStreamGetCaptureInfo")
def is_capturing(call: Call, handle: int, out: int, identity: int) -> None:
    capture = call.stream(handle).capture
    call.give("i", out, 0 if capture is None else 1 + bool(capture.session.invalidated_by))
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


@serves("hipThreadExchangeStreamCaptureMode")
def exchange_mode(call: Call, mode: int) -> None:
    before, call.thread.capture_mode = call.thread.capture_mode, _mode(*call.channel.unpack("I", mode))
    call.give("I", mode, before)


@serves("hipGraphUpload")
def upload(call: Call) -> None:
    """A graph needs no upload here."""
