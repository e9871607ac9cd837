"""Building, capturing and launching graphs. They are the server's own on either device."""

import struct
from collections.abc import Callable
from dataclasses import replace

from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import work
from wavesan.server.api.copies import Direction, copy_work, linear_sides, pattern, sides_of_3d
from wavesan.server.api.launches import items, kernel_work
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.capture import end, holds_blocking_stream, require_valid
from wavesan.server.streams import Capture, CaptureMode, CaptureSession, GraphNode, HipGraph
from wavesan.server.work import PitchedRange

serves = Handlers()

_TOPOLOGY_CHANGED, _TYPE_CHANGED, _PARAMETERS_CHANGED = 2, 3, 5  # of hipGraphExecUpdateResult
_INSTANTIATE_FLAGS = 15


@serves("hipGraphCreate")
def create(call: Call, out: int, flags: U32) -> None:
    call.require(not flags, "The flags must be 0.")
    call.give("P", out, call.process.graphs.add(HipGraph()))


@serves("hipGraphDestroy")
def destroy(call: Call, graph: int) -> None:
    call.require(not graph or graph in call.process.graphs, "The graph does not exist.", Status.IllegalState)
    call.process.graphs.take(graph)


@serves("hipGraphExecDestroy")
def destroy_executable(call: Call, executable: int) -> None:
    call.process.executables.take(executable)


@serves("hipGraphClone")
def clone(call: Call, out: int, graph: int) -> None:
    call.give("P", out, call.process.graphs.add(call.process.graphs[graph].instantiate()))


@serves("hipGraphInstantiate", "hipGraphInstantiateWithFlags")
def instantiate(call: Call, out: int, graph: int, flags: int) -> None:
    if call.name.endswith("Flags"):
        call.require(not flags & ~_INSTANTIATE_FLAGS, f"{flags:#x} holds an unknown flag.")
    call.give("P", out, call.process.executables.add(call.process.graphs[graph].instantiate()))


def _change(before: GraphNode, after: GraphNode) -> int:
    if before.kind != after.kind:
        return _TYPE_CHANGED
    if before.work and after.work and before.work.direction != after.work.direction:
        return _PARAMETERS_CHANGED
    return _TOPOLOGY_CHANGED * (len(before.after) != len(after.after))


@serves("hipGraphExecUpdate")
def update(call: Call, executable: int, graph: int, culprit: int, result: int) -> None:
    """Only the parameters of nodes may change."""
    call.require_result(culprit, result)
    old, new = call.process.executables[executable].nodes, call.process.graphs[graph].instantiate().nodes
    outcome = _TOPOLOGY_CHANGED if len(old) != len(new) else next(filter(None, map(_change, old, new)), 0)
    call.give("P", culprit, 0)
    call.give("i", result, outcome)
    if outcome:
        raise Misuse(
            Status.GraphExecUpdateFailure, "The new graph has another shape than the one it is to update."
        )
    call.process.executables[executable].nodes = new


@serves("hipGraphLaunch")
def launch(call: Call, executable: int, stream: int) -> None:
    if call.stream(stream).capture:
        raise HipError(Status.NotSupported)
    if tasks := call.process.timeline.launch_graph(call.process.executables[executable], call.stream(stream)):
        call.wait(tasks)


@serves("hipGraphGetNodes")
def get_nodes(call: Call, graph: int, out: int, count: int) -> None:
    nodes = call.process.graphs[graph].nodes
    if out:
        nodes = nodes[: call.channel.unpack("N", count)[0]]
        call.give(f"{len(nodes)}P", out, *map(call.process.nodes.add, nodes))
    call.give("N", count, len(nodes))


def _nodes(call: Call, graph: int, array: int, count: int) -> list[GraphNode]:
    call.require(array or not count, "The pointer to the nodes is null.")
    owner = call.process.graphs[graph]
    nodes = [call.process.nodes[handle] for handle in call.channel.unpack(f"{count}P", array)]
    call.require(all(each.graph is owner for each in nodes), "A node belongs to another graph.")
    return nodes


@serves("hipGraphAddDependencies")
def add_dependencies(call: Call, graph: int, earlier: int, later: int, count: int) -> None:
    for first, second in zip(*(_nodes(call, graph, each, count) for each in (earlier, later)), strict=True):
        call.require(first is not second, "A node cannot depend on itself.")
        call.require(first not in second.after, "The dependency is there already.")
        second.after.append(first)


def _adds_node(*names: str) -> Callable[[Callable[[Call], GraphNode]], Callable[[Call], None]]:
    """Every call that adds a node starts with the same four arguments, and checks those first."""

    def register(make: Callable[[Call], GraphNode]) -> Callable[[Call], None]:
        def add(call: Call) -> None:
            out, graph, dependencies, count = call.words[:4]
            call.require_result(out)
            after = _nodes(call, graph, dependencies, count)
            call.require(len(set(after)) == len(after), "A dependency is given twice.")
            node = replace(make(call), after=after)
            call.give("P", out, call.process.nodes.add(call.process.graphs[graph].add(node)))

        return serves(*names)(add)

    return register


def _parameters(call: Call, layout: str) -> tuple[int, ...]:
    call.require(call.words[4], "The pointer to the node's parameters is null.")
    return call.channel.unpack(layout, call.words[4])


@_adds_node("hipGraphAddEmptyNode")
def empty_node(call: Call) -> GraphNode:
    return GraphNode()


@_adds_node("hipGraphAddEventRecordNode", "hipGraphAddEventWaitNode")
def event_node(call: Call) -> GraphNode:
    call.require(call.words[4], "The event is null.")
    event = call.process.events[call.words[4]]
    return GraphNode(records=event) if "Record" in call.name else GraphNode(awaits=event)


@_adds_node("hipGraphAddKernelNode")
def kernel_node(call: Call) -> GraphNode:
    width, height, depth, extra, function, x, y, z, parameters, lds = _parameters(call, abi.KERNEL_NODE)
    block = width, height, depth
    return GraphNode(kernel_work(call, function, items((x, y, z), block), block, lds, parameters, extra))


@_adds_node("hipGraphAddHostNode")
def host_node(call: Call) -> GraphNode:
    function, data = _parameters(call, abi.HOST_NODE)
    call.require(function, "The function is null.")
    return GraphNode(work.host_function(call.process, call.origin, function, data))


@_adds_node("hipGraphAddMemsetNode")
def fill_node(call: Call) -> GraphNode:
    target, size, height, pitch, value, width = _parameters(call, abi.FILL_NODE)
    call.require(size in (1, 2, 4), f"An element has 1, 2 or 4 bytes, and not {size}.")
    call.require(width and height, "A node cannot fill nothing.")
    call.require(height == 1 or pitch >= width * size, "The pitch is less than the width.")
    rows = PitchedRange.at(call.process, target, width * size, height, pitch)
    return GraphNode(work.fill(call.process, call.origin, rows, pattern(value, size)))


@_adds_node("hipGraphAddMemcpyNode1D")
def linear_copy_node(call: Call) -> GraphNode:
    target, source, size, kind = call.words[4:8]
    call.require(size, "A node cannot copy nothing.")
    to, of, direction = linear_sides(call, target, source, size, kind % 2**32)
    if bool(to.start.buffer) != bool(of.start.buffer):
        right = Direction.HtoD if to.start.buffer else Direction.DtoH
        call.require(direction in (right, Direction.Default), f"The direction must be {right.name}.")
    return GraphNode(copy_work(call, to, of, direction))


@_adds_node("hipGraphAddMemcpyNode", "hipDrvGraphAddMemcpyNode")
def copy_node(call: Call) -> GraphNode:
    return GraphNode(copy_work(call, *sides_of_3d(call, call.words[4])))


def _mode(number: int) -> CaptureMode:
    if number > max(CaptureMode):
        raise Misuse(Status.InvalidValue, f"{number} is no hipStreamCaptureMode.")
    return CaptureMode(number)


@serves("hipStreamBeginCapture")
def begin_capture(call: Call, handle: int, mode: U32) -> None:
    stream = call.stream(handle)
    if stream.null:
        raise Misuse(Status.StreamCaptureUnsupported, "The null stream cannot be captured.")
    session = CaptureSession(_mode(mode), call.caller.thread, call.origin, streams={stream})
    if stream.capture:
        begun = "begins capture", stream.capture.session.begun_by
        raise Misuse(Status.IllegalState, "The stream is being captured already.", begun)
    stream.capture = Capture(HipGraph(), stream, session)
    call.process.captures.append(session)


@serves("hipStreamEndCapture")
def end_capture(call: Call, handle: int, out: int) -> None:
    call.require_result(out)
    capture = call.stream(handle).capture
    if capture is None:
        raise Misuse(Status.IllegalState, "The stream is not being captured.")
    session, begun = capture.session, ("begins capture", capture.session.begun_by)
    if capture.origin is not call.stream(handle):
        raise Misuse(Status.StreamCaptureUnmatched, "The capture began on another stream.", begun)
    if session.mode is not CaptureMode.RELAXED and session.thread != call.caller.thread:
        raise Misuse(Status.StreamCaptureWrongThread, "The capture began on another thread.", begun)
    end(session, call.process.captures)
    call.give("P", out, 0)
    require_valid(capture)
    joined = {*capture.frontier, *(earlier for node in capture.graph.nodes for earlier in node.after)}
    if loose := [node.work.origin for node in session.captured if node not in joined and node.work]:
        reason = "Another stream joined the capture, and the first one never waits for its last work."
        raise Misuse(Status.StreamCaptureUnjoined, reason, ("not joined", loose[0]))
    call.give("P", out, call.process.graphs.handle_of(capture.graph))


@serves("hipStreamIsCapturing", "hipStreamGetCaptureInfo")
def is_capturing(call: Call, handle: int, out: int, identity: int) -> None:
    call.require_result(out)
    stream = call.stream(handle)
    if stream.null and holds_blocking_stream(call.process.captures):
        raise Misuse(Status.StreamCaptureImplicit, "The null stream waits for one that is being captured.")
    capture = stream.capture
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
