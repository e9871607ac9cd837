"""The steps that a sequence is made of, by area. Each makes a call or a few, with valid or invalid arguments.

No step does what is undefined in ROCm, such as to use a destroyed event, since that would end the process.
"""

from cdna.hip import abi
from tests.wavesan.server.differential.sequence import (
    HALF,
    KNOWN_TO_HIP,
    LEGACY,
    MEMORIES,
    NULL,
    ON_DEVICE,
    PER_THREAD,
    SIZE,
    Ended,
    Graph,
    Named,
)

AREAS = {}
TOO_LONG = SIZE + 64
FILLED_BY_CPU = ("pinned", "registered")
DIRECTIONS = [Named(name, value) for value, name in enumerate(("HtoH", "HtoD", "DtoH", "DtoD", "Default"))]
NO_DIRECTION = Named("NoDirection", 7)
ALLOCATORS = {  # with valid and invalid flags
    "hipMalloc": [0],
    "hipExtMallocWithFlags": [0, 1, 3, 77],
    "hipHostMalloc": [0, 1, 2, 0x4000_0000, 0x8000_0000, 0xC000_0000],
    "hipMallocHost": [0],
    "hipMallocManaged": [1, 1, 2, 0, 3],
}


def rule(area, weight=1):
    def register(function):
        AREAS.setdefault(area, []).extend([function] * weight)
        return function

    return register


def _memory(s, kinds=MEMORIES):
    return "device" if s.chance(0.4) else s.pick(*kinds)


def _direction(s, to, of):
    right = DIRECTIONS[(to in ON_DEVICE) + 2 * (of in ON_DEVICE)]
    return s.mostly(s.pick(right, right, DIRECTIONS[4]), *DIRECTIONS, NO_DIRECTION)


def _or_null(s, argument):
    return NULL if s.chance(0.04) else argument


def _maybe_async(s, name):
    """The name, and the arguments that end the call."""
    return (f"{name}Async", [s.stream()]) if s.chance(0.9 if s.capturing else 0.55) else (name, [])


@rule("memory", 3)
def allocate(s):
    name, size = s.pick(*ALLOCATORS), s.mostly(s.pick(4, 256, 5000), 0, 1 << 50)
    if pointer := s.create(f"{name}#", name, size, s.pick(*ALLOCATORS[name])):
        s.allocations[pointer] = name


@rule("memory")
def allocate_rows(s):
    pitch = s.out()
    if pointer := s.create(
        "hipMallocPitch#", "hipMallocPitch", _or_null(s, pitch), s.pick(0, 1, 300), s.pick(0, 3)
    ):
        s.allocations[pointer] = "hipMallocPitch"
        s.trace.append(("its pitch", str(s.read("N", pitch))))


@rule("memory")
def allocate_in_stream(s):
    stream = s.stream()
    if stream not in s.capturing and (
        pointer := s.create("hipMallocAsync#", "hipMallocAsync", s.mostly(256, 0), stream, enqueues=True)
    ):
        s.allocations[pointer] = "hipMallocAsync"


@rule("memory")
def register(s):
    pointer = s.buffers["pageable"].plus(2 * SIZE)
    if pointer not in s.allocations and s.call(
        "hipHostRegister", _or_null(s, pointer), s.mostly(4096, 0), s.mostly(s.pick(0, 1, 2), 64)
    ):
        s.allocations[pointer] = "hipHostRegister"


@rule("memory", 4)
def free(s):
    name = s.pick("hipFree", "hipFree", "hipHostFree", "hipFreeAsync")
    pointer = s.mostly(s.pick(*s.allocations or [NULL]), NULL, s.buffers["pageable"])
    if s.allocations.get(pointer) == "hipHostRegister" or (pointer not in s.allocations and s.chance(0.3)):
        name = "hipHostUnregister"
    stream = [s.stream()] if name == "hipFreeAsync" else []
    if stream and stream[0] in s.capturing:
        return
    if not s.call(name, pointer, *stream, enqueues=bool(stream)) or not pointer:
        return
    if s.allocations.pop(pointer) != "hipMallocAsync" and s.chance(0.3):  # a pool would keep it
        freed = Named("freed", pointer)
        s.call(*s.pick((name, freed, *stream), ("hipMemset", freed, 1, 4)))


@rule("queries", 4)
def ask_about_pointer(s):
    base = s.pick(*s.buffers.values(), *s.allocations, NULL)
    pointer, first, second = base.plus(s.pick(0, 3) * bool(base)), s.out(), s.out()

    def relative(address):
        return address - base if address else None

    def attributes():
        kind, device, on_device, on_host, managed, flags = s.read(abi.POINTER_ATTRIBUTES, first)
        return kind, device, relative(on_device), relative(on_host), managed, flags

    def one_attribute(number):
        (value,) = s.read("P", first)
        return relative(value) if number in (3, 4, 11) else value

    number = s.pick(2, 3, 4, 6, 8, 9, 11, 12, 13, 16, 99)
    name, arguments, shows = s.pick(
        ("hipPointerGetAttributes", [_or_null(s, first), pointer], attributes),
        ("hipPointerGetAttribute", [_or_null(s, first), number, pointer], lambda: one_attribute(number)),
        ("hipMemPtrGetInfo", [pointer, first], lambda: s.read("N", first)),
        ("hipHostGetFlags", [_or_null(s, first), pointer], lambda: s.read("I", first)),
        (
            "hipHostGetDevicePointer",
            [_or_null(s, first), pointer, s.mostly(0, 1)],
            lambda: relative(*s.read("P", first)),
        ),
        (
            "hipMemGetAddressRange",
            [first, second, pointer],
            lambda: (relative(*s.read("P", first)), *s.read("N", second)),
        ),
    )
    s.call(name, *arguments, shows=shows)


@rule("queries")
def ask_about_device(s):
    out, device = _or_null(s, s.out()), s.mostly(0, 1, 99)
    warp_size, most_threads = 87, 56
    name, *arguments = s.pick(
        ("hipGetDevice", out),
        ("hipGetDeviceCount", out),
        ("hipDeviceGet", out, device),
        ("hipDeviceGetAttribute", out, s.pick(warp_size, most_threads), device),
        ("hipDeviceCanAccessPeer", out, 0, device),
        ("hipGetSymbolSize", out, s.mostly(s.buffers.variable, NULL, s.buffers["pageable"])),
    )
    s.call(name, *arguments, shows=lambda: s.read("i", out))


@rule("queries")
def set_device(s):
    s.call("hipSetDevice", s.pick(0, 1, 2**32 - 1))


@rule("queries")
def last_error(s):
    s.runtime.invoke("hipGetLastError")
    s.call("hipSetDevice", s.pick(0, 99))
    s.call(s.pick("hipGetLastError", "hipPeekAtLastError", "hipExtGetLastError"))
    if s.chance(0.5):
        s.call("hipSetDevice", 0)
    s.call(s.pick("hipGetLastError", "hipExtGetLastError"))


def _size(s, *kinds):
    """Only memory that HIP knows can be refused for its size."""
    return _extent(s, s.pick(4, 64, 100), TOO_LONG if set(kinds) != {"pageable"} else 1)


def _extent(s, usual, *others):
    """ROCm 6 captures an empty copy as a node, and can then hang in it."""
    return s.mostly(usual, usual if s.capturing else 0, *others)


@rule("copies", 4)
def copy(s):
    to, of = _memory(s), _memory(s)
    name, stream = ("hipMemcpyWithStream", [s.stream()]) if s.chance(0.1) else _maybe_async(s, "hipMemcpy")
    pointers = _or_null(s, s.target(to)), _or_null(s, s.source(of))
    s.call(name, *pointers, _size(s, to, of), _direction(s, to, of), *stream, enqueues=True)


@rule("copies")
def copy_directed(s):
    to, of = _memory(s), _memory(s)
    right = DIRECTIONS[(to in ON_DEVICE) + 2 * (of in ON_DEVICE) or 1]
    name, stream = _maybe_async(s, f"hipMemcpy{s.mostly(right, *DIRECTIONS[1:4])}")
    s.call(name, _or_null(s, s.target(to)), s.source(of), _size(s, to, of), *stream, enqueues=True)


@rule("copies", 2)
def copy_rows(s):
    to, of = _memory(s), _memory(s)
    name, stream = _maybe_async(s, "hipMemcpy2D")
    height = _extent(s, s.pick(1, 3), 600 if "pageable" not in (to, of) else 2)
    sides = _or_null(s, s.target(to)), s.mostly(32, 8), s.source(of), s.mostly(s.pick(16, 24), 8)
    s.call(name, *sides, _extent(s, 16), height, _direction(s, to, of), *stream, enqueues=True)


@rule("copies")
def copy_volume(s):
    to, of = _memory(s), _memory(s)
    name, stream = _maybe_async(s, "hipMemcpy3D")
    source = 0, s.pick(0, 4), 0, s.pick(0, 1), s.source(of), 32, 32, 2
    target = 0, 0, s.pick(0, 1), 0, s.target(to), 16, 16, 3
    extent = _extent(s, 8), 2, s.pick(1, 2)
    parameters = s.record(f"{abi.COPY_3D}i", *source, *target, *extent, _direction(s, to, of))
    s.call(name, _or_null(s, parameters), *stream, enqueues=True)


@rule("copies")
def copy_variable(s):
    other, symbol = _memory(s), s.mostly(s.buffers.variable, s.buffers.variable, s.buffers["pageable"])
    if s.chance(0.5):
        name, stream = _maybe_async(s, "hipMemcpyToSymbol")
        arguments = (
            symbol,
            s.source(other),
            _size(s, "device"),
            s.slot("variable"),
            _direction(s, "device", other),
        )
        s.wrote_variable = True
    else:
        name, stream = _maybe_async(s, "hipMemcpyFromSymbol")
        arguments = s.target(other), symbol, _size(s, "device"), HALF + 8, _direction(s, other, "device")
    s.call(name, *arguments, *stream, enqueues=True)


@rule("fills", 3)
def fill(s):
    name, stream = _maybe_async(
        s, s.pick("hipMemset", "hipMemset", "hipMemsetD8", "hipMemsetD16", "hipMemsetD32")
    )
    value = s.random.getrandbits(32 if "32" in name else 16 if "16" in name else 8)
    count = s.mostly(s.pick(1, 16), 0, TOO_LONG)
    s.call(name, _or_null(s, s.target(_memory(s))), value, count, *stream, enqueues=True)


@rule("fills")
def fill_rows(s):
    (name, stream), kind = _maybe_async(s, "hipMemset2D"), _memory(s)
    target, by_cpu = _or_null(s, s.target(kind)), kind in FILLED_BY_CPU
    width, height = s.mostly(16, 0), s.mostly(1 if by_cpu and s.capturing else s.pick(1, 3), 0, 600)
    if s.call(name, target, 32, s.random.randrange(1, 256), width, height, *stream, enqueues=True) and (
        by_cpu and width and height > 1
    ):
        s.trace.append((f"the rows filled in {kind} memory", _filled(s, target)))


def _filled(s, target):
    filled = [index for index, byte in enumerate(s.read("128B", target)) if byte]
    return f"{len(filled)} bytes, up to {filled[-1]}"


@rule("fills")
def write_value(s):
    if (stream := s.stream()) not in s.capturing:
        name, pointer = f"hipStreamWriteValue{s.pick(32, 64)}", _or_null(s, s.target(_memory(s)))
        s.call(name, stream, pointer, s.random.getrandbits(31), 0, enqueues=True)


@rule("streams")
def create_stream(s):
    flags = s.mostly(s.pick(0, 1), 2)
    name, *arguments = s.pick(
        ("hipStreamCreate",),
        ("hipStreamCreateWithFlags", flags),
        ("hipStreamCreateWithPriority", flags, s.pick(0, 0, 1, 5, 2**32 - 1, 2**32 - 7)),
    )
    if len(s.streams) < 4 and (stream := s.create("stream", name, *arguments)):
        s.streams.append(stream)


@rule("streams")
def destroy_stream(s):
    stream = s.mostly(s.pick(*s.streams or [NULL]), NULL, PER_THREAD)
    if stream in s.capturing or stream in s.recorded_in.values():  # its events would keep pointing to it
        return
    if s.call("hipStreamDestroy", stream):
        s.streams.remove(stream)
        if s.chance(0.3):
            s.call(
                s.pick("hipStreamDestroy", "hipStreamSynchronize", "hipStreamQuery"),
                Named("destroyed", stream),
            )


@rule("streams")
def describe_stream(s):
    name, out = f"hipStreamGet{s.pick('Flags', 'Priority', 'Device')}", _or_null(s, s.out())
    s.call(name, s.stream(), out, shows=lambda: s.read("i", out))


@rule("streams", 4)
def wait_for_stream(s):
    stream = s.pick(*s.streams, NULL, PER_THREAD) if s.capturing else s.mostly(s.stream(), LEGACY)
    s.call(s.pick("hipStreamSynchronize", "hipStreamQuery", "hipStreamQuery"), stream)


@rule("streams")
def wait_for_device(s):
    s.call("hipDeviceSynchronize")


@rule("streams", 2)
def call_back(s):
    name, function = s.pick(("hipLaunchHostFunc", "host_function"), ("hipStreamAddCallback", "callback"))
    function = _or_null(s, Named(function, s.runtime.symbol(function)))
    s.call(name, s.stream(), function, s.random.randrange(1, 1000), s.mostly(0, 0, 1), enqueues=True)


@rule("gates", 3)
def close_gate(s):
    if not s.runtime.has_gate and not s.capturing:
        s.runtime.close_gate(stream := s.stream())
        s.trace.append((f"a gate closes in {stream}", ""))


@rule("gates")
def open_gate(s):
    if s.runtime.has_gate:
        s.runtime.open_gate()
        s.runtime.settle()
        s.trace.append(("the gate opens", ""))
        s.look(ON_DEVICE)


def _event(s):
    return _or_null(s, s.pick(*s.events or [NULL]))


@rule("events")
def create_event(s):
    flags = s.mostly(s.pick(0, 0, 1, 2, 0x2000_0000), 4, 8, 0xC000_0000)
    if event := s.create("event", *s.pick(["hipEventCreate"], ["hipEventCreateWithFlags", flags])):
        s.events.append(event)


@rule("events")
def destroy_event(s):
    event = _event(s)
    if not s.graphs and not s.executables and s.call("hipEventDestroy", event):  # a node may point to it
        s.events.remove(event)
        s.recorded_in.pop(event, None)
        s.captured_events = [each for each in s.captured_events if each != event]
        if s.chance(0.3):
            s.call("hipEventDestroy", Named("destroyed", event))


def _record(s, event, stream):
    if event in s.captured_events:  # ROCm 6 remembers the first place too
        return False
    if s.call("hipEventRecord", event, stream, enqueues=True):
        s.recorded_in[event] = stream
        s.captured_events += [event] * (stream in s.capturing)
        return True
    return False


def _wait(s, stream, event, flags=0):
    # ROCm 6 cannot end a capture in which the streams that joined it wait for each other.
    joins = event in s.captured_events
    if joins and (flags or stream is PER_THREAD or s.capturing[0] not in (stream, s.recorded_in[event])):
        return
    if joins and s.is_spoilt():  # which would make it sound again
        return
    if (
        s.call("hipStreamWaitEvent", stream, event, flags, enqueues=True)
        and joins
        and stream not in s.capturing
    ):
        s.capturing.append(stream)


@rule("events", 3)
def record_event(s):
    _record(s, _event(s), s.stream())


@rule("events", 3)
def wait_in_stream(s):
    _wait(s, s.stream(), _event(s), s.mostly(0, 0, 2))


@rule("events", 3)
def wait_for_event(s):
    s.call(s.pick("hipEventSynchronize", "hipEventQuery"), _event(s))


@rule("events")
def elapsed_time(s):
    s.call("hipEventElapsedTime", _or_null(s, s.out()), _event(s), _event(s))


def _kernel(s):
    """The function, the grid, the block, the arguments and the LDS of a launch."""
    name = s.mostly("store", "store_narrow")
    values = s.record("P", s.target(_memory(s, KNOWN_TO_HIP[:4]))), s.record("i", s.random.randrange(1, 256))
    shape = s.mostly(
        (s.pick(1, 2), 1, s.pick(8, 32), 1), (0, 1, 8, 1), (1, 0, 8, 1), (1, 1, 0, 1), (1, 1, 64, 32)
    )
    grid, block = (shape[0], shape[1], 1), (shape[2], shape[3], 1)
    lds = s.mostly(0, 1024, 1024, 1 << 20)
    return Named(name, s.runtime.symbol(name)), grid, block, _or_null(s, s.record("2P", *values)), lds


def _by_value(size):
    return Named("x".join(map(str, size[:2])), size[0] | size[1] << 32), size[2]


@rule("launches", 3)
def launch(s):
    function, grid, block, arguments, lds = _kernel(s)
    name, stream, events = s.mostly("hipLaunchKernel", "hipExtLaunchKernel"), s.stream(), [NULL, NULL]
    if stream not in s.capturing:
        function = s.mostly(function, function, NULL, s.buffers["pageable"])
    if name == "hipExtLaunchKernel" and not s.capturing:
        events = [_event(s), _event(s)]
    s.call(
        name, function, *_by_value(grid), *_by_value(block), arguments, lds, stream, *events, 0, enqueues=True
    )


@rule("launches", 2)
def launch_by_module(s):
    stub, grid, block, arguments, lds = _kernel(s)
    out, name = s.out(), s.pick("hipModuleLaunchKernel", "hipExtModuleLaunchKernel")
    assert s.runtime.invoke("hipGetFuncBySymbol", out, stub) == 0
    function, extra = _or_null(s, Named(stub.name, *s.read("P", out))), NULL
    if s.chance(0.3):
        buffer = s.record("Pi", s.target("device"), 7)
        extra = s.record("5P", abi.BUFFER_POINTER, buffer, abi.BUFFER_SIZE, s.record("N", 12), abi.EXTRA_END)
        arguments = s.mostly(NULL, arguments)
    if "Ext" in name:
        grid = grid[0] * block[0] + s.mostly(0, 3), grid[1] * block[1], 1
    stream = s.stream()
    if "Ext" not in name or stream not in s.capturing or (block[0] and not grid[0] % block[0]):
        s.call(name, function, *grid, *block, lds, stream, arguments, extra, NULL, NULL, 0, enqueues=True)


@rule("capture", 3)
def begin_capture(s):
    stream = s.capturing[0] if s.capturing else s.mostly(s.pick(*s.streams or [NULL]), NULL, LEGACY)
    if s.capturing and (s.chance(0.9) or s.is_spoilt()):
        return
    if s.call("hipStreamBeginCapture", stream, s.mostly(s.pick(0, 1, 2), 0, 3)):
        s.capturing = [stream]


@rule("capture", 2)
def fork_or_join(s):
    if s.capturing and (event := s.create("event", "hipEventCreate")):
        s.events.append(event)
        first, second = s.capturing[0], s.pick(*s.streams)
        if second in s.capturing:
            first, second = second, first
        if _record(s, event, first):
            _wait(s, second, event)


@rule("capture", 2)
def end_capture(s):
    stream, out = s.mostly(s.capturing[0], s.stream()) if s.capturing else s.stream(), s.out()
    if not s.capturing and s.chance(0.7):
        return
    for other in s.capturing[1:] * s.chance(0.7):
        if event := s.create("event", "hipEventCreate"):
            s.events.append(event)
            if _record(s, event, other):
                _wait(s, s.capturing[0], event)
    out = _or_null(s, out)
    if s.call("hipStreamEndCapture", stream, out):
        s.graphs.append(Graph(Named(f"graph{len(s.trace)}", *s.read("P", out))))
        for event in s.captured_events:
            s.runtime.invoke("hipEventDestroy", event)
            s.events.remove(event)
            del s.recorded_in[event]
        s.capturing, s.captured_events = [], []
        count_nodes(s, s.graphs[-1])
        instantiate(s, s.graphs[-1])
        launch_graph(s)
    elif out and s.capturing and stream is s.capturing[0]:
        raise Ended  # ROCm 6 leaves the streams half in the capture


@rule("capture")
def ask_about_capture(s):
    out = _or_null(s, s.out())
    name = s.pick("hipStreamIsCapturing", "hipStreamGetCaptureInfo")
    s.call(name, s.stream(), out, s.out(), shows=lambda: s.read("i", out))


@rule("capture")
def exchange_mode(s):
    mode = s.record("i", s.pick(0, 1, 2, 2, 3))
    s.call("hipThreadExchangeStreamCaptureMode", _or_null(s, mode), shows=lambda: s.read("i", mode))


def _graph(s):
    if (not s.graphs or s.chance(0.1)) and (handle := s.create("graph", "hipGraphCreate", s.mostly(0, 0, 1))):
        s.graphs.append(Graph(handle, is_chain=s.chance(0.5)))
    return s.pick(*s.graphs) if s.graphs and s.chance(0.97) else Graph(NULL)


def _node_parameters(s, graph):
    to, of = _memory(s), _memory(s)
    kind = s.pick("Empty", "Kernel", "Memset", "Memcpy", "Host", "Event" if graph.is_chain else "Memset")
    if kind == "Kernel":
        function, grid, block, arguments, lds = _kernel(s)
        return "KernelNode", _or_null(
            s, s.record(abi.KERNEL_NODE, *block, NULL, function, *grid, arguments, lds)
        )
    if kind == "Memset":
        size = s.mostly(s.pick(1, 2, 4), 3)
        shape = size, s.mostly(1 if to in FILLED_BY_CPU or size == 2 else s.pick(1, 2), 0), 32
        return "MemsetNode", s.record(abi.FILL_NODE, s.target(to), *shape, 90, s.mostly(8, 0, TOO_LONG))
    if kind == "Memcpy":
        return (
            "MemcpyNode1D",
            _or_null(s, s.target(to)),
            s.source(of),
            _size(s, to, of),
            _direction(s, to, of),
        )
    if kind == "Host":
        function = _or_null(s, Named("host_function", s.runtime.symbol("host_function")))
        return "HostNode", s.record(abi.HOST_NODE, function, s.random.randrange(1, 1000))
    if kind == "Event" and (event := _event(s)) not in s.captured_events and not s.capturing:
        return s.pick("EventRecordNode", "EventWaitNode"), event
    return ("EmptyNode",)


@rule("graphs", 6)
def add_node(s):
    graph = _graph(s)
    count = min(len(graph.nodes), s.pick(0, 1, 2))
    earlier = graph.nodes[-1:] if graph.is_chain else s.random.sample(graph.nodes, count)
    name, *parameters = _node_parameters(s, graph)
    dependencies = s.record(f"{len(earlier)}P", *earlier) if earlier and s.chance(0.95) else NULL
    if node := s.create("node", f"hipGraphAdd{name}", graph.handle, dependencies, len(earlier), *parameters):
        graph.nodes.append(node)


@rule("graphs")
def fill_rows_of_wide_elements(s):
    if s.capturing or s.runtime.has_gate or s.chance(0.8):
        return
    if not (graph := s.create("graph", "hipGraphCreate", 0)):
        return
    s.graphs.append(Graph(graph))
    node = s.record(abi.FILL_NODE, target := s.target("device"), 2, 2, 32, 90, 8)
    if s.create("node", "hipGraphAddMemsetNode", graph, NULL, 0, node) and (
        executable := s.create("executable", "hipGraphInstantiateWithFlags", graph, 0)
    ):
        s.executables.append(executable)
        s.call("hipGraphLaunch", executable, NULL)
        s.call("hipDeviceSynchronize")
        s.trace.append(("the rows of wide elements that a graph fills", _filled(s, target)))
    raise Ended


@rule("graphs")
def add_dependency(s):
    graph = _graph(s)
    if graph.nodes:
        first, second = sorted(s.random.choices(graph.nodes, k=2), key=graph.nodes.index)
        s.call(
            "hipGraphAddDependencies",
            s.mostly(graph, _graph(s)).handle,
            s.record("P", first),
            s.record("P", second),
            1,
        )


@rule("graphs")
def count_nodes(s, graph=None):
    count = s.out()
    s.call("hipGraphGetNodes", (graph or _graph(s)).handle, NULL, count, shows=lambda: s.read("N", count))


@rule("graphs", 2)
def instantiate(s, graph=None):
    name, *rest = s.pick(
        ("hipGraphInstantiate", NULL, NULL, 0), ("hipGraphInstantiateWithFlags", s.mostly(0, 1, 64))
    )
    if executable := s.create("executable", name, (graph or _graph(s)).handle, *rest, enqueues=True):
        s.executables.append(executable)


@rule("graphs")
def clone(s):
    if handle := s.create("graph", "hipGraphClone", _graph(s).handle):
        s.graphs.append(Graph(handle))


@rule("graphs", 3)
def launch_graph(s):
    if not s.executables:
        instantiate(s)
    if (stream := s.stream()) not in s.capturing:
        s.call("hipGraphLaunch", _or_null(s, s.pick(*s.executables or [NULL])), stream, enqueues=True)


@rule("graphs")
def update(s):
    if s.executables and not s.runtime.has_gate:  # ROCm 6 would also change the launches that are queued
        result = s.out()
        s.call("hipGraphExecUpdate", s.pick(*s.executables), _graph(s).handle, s.out(), _or_null(s, result))
        s.trace.append(("the result of hipGraphExecUpdate", str(*s.read("i", result))))


@rule("graphs")
def destroy_graph(s):
    graph = _graph(s)
    if s.call("hipGraphDestroy", graph.handle):
        s.graphs.remove(graph)
        if s.chance(0.3):
            s.call("hipGraphDestroy", Named("destroyed", graph.handle))
