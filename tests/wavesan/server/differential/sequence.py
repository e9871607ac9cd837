"""One seeded sequence of HIP calls: what it has made so far, and the trace of what each call did.

The next call depends only on the seed and on the statuses so far, so two runtimes get the same calls until
they first differ. All work writes bytes of its own from constant ones, so no result depends on timing.
"""

import ctypes
import mmap
import struct
from dataclasses import dataclass, field
from random import Random
from zlib import crc32

from cdna.hip.abi import FINE_GRAINED, Status, status_name

SIZE = 8192  # of each buffer: the first half is written, a slot at a time, and the second half is read
HALF, SLOT = SIZE // 2, 128
ON_DEVICE = ("device", "fine-grained")
KNOWN_TO_HIP = (*ON_DEVICE, "pinned", "managed", "registered")
MEMORIES = (*KNOWN_TO_HIP, "pageable")


class Named(int):
    """An argument whose value differs between runtimes, so the trace shows its name."""

    def __new__(cls, name, value):
        self = super().__new__(cls, value)
        self.name = name
        return self

    def __str__(self):
        return self.name

    def plus(self, offset):
        return Named(f"{self}+{offset}", self + offset) if offset else self


NULL = Named("null", 0)
LEGACY, PER_THREAD = Named("legacy", 1), Named("per-thread", 2)


class Ended(Exception):
    """The sequence has reached a state from which AMD's runtime cannot safely go on."""


@dataclass
class Graph:
    handle: Named
    nodes: list = field(default_factory=list)
    is_chain: bool = False  # each node depends on the one before


class Buffers(dict):
    """One of each kind of memory. All the sequences of a process share them."""

    def __init__(self, runtime):
        out, self._pages = ctypes.c_uint64(), [mmap.mmap(-1, 4 * SIZE, mmap.MAP_PRIVATE) for _ in range(2)]
        for kind, name, flags in (
            ("device", "hipMalloc", 0),
            ("fine-grained", "hipExtMallocWithFlags", FINE_GRAINED),
            ("pinned", "hipHostMalloc", 0),
            ("managed", "hipMallocManaged", 1),
        ):
            assert runtime.invoke(name, ctypes.addressof(out), SIZE, flags) == 0
            self[kind] = Named(kind, out.value)
        for kind, pages in zip(("registered", "pageable"), self._pages, strict=True):
            self[kind] = Named(kind, ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        assert runtime.invoke("hipHostRegister", self["registered"], SIZE, 0) == 0
        for kind, address in self.items():
            ctypes.memmove(address + HALF, Random(kind).randbytes(HALF), HALF)
        runtime.library.variable_symbol.restype = ctypes.c_uint64
        self.variable = Named("variable", runtime.library.variable_symbol())
        assert runtime.invoke("hipMemcpyToSymbol", self.variable, self["pageable"], SIZE, 0, 1) == 0


class Sequence:
    def __init__(self, runtime, buffers, seed, trace, echoes):
        self.runtime, self.buffers, self.random, self._echoes = runtime, buffers, Random(seed), echoes
        self.trace = trace  # pairs of a call and its outcome
        self.streams, self.events, self.graphs, self.executables = [], [], [], []
        self.allocations = {}  # the call that made each
        self.recorded_in = {}  # the stream of each event
        self.capturing = []  # the stream that began the capture, and those that have joined it
        self.captured_events = []
        self.wrote_variable = False
        self._slots = dict.fromkeys((*MEMORIES, "variable"), 0)
        self._count, self._kept = 0, []
        self._host_calls = ctypes.c_int.in_dll(runtime.library, "calls")
        self._host_calls.value = 0
        for address in buffers.values():
            ctypes.memset(address, 0, HALF)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def mostly(self, usual, *others):
        return self.pick(*others) if self.chance(0.15) else usual

    def stream(self):
        """Any that work may be put in."""
        if self.capturing and self.chance(0.75):
            return self.pick(*self.capturing)
        return self.pick(*self.streams, *self.streams, NULL, self.pick(NULL, PER_THREAD))

    def slot(self, kind):
        """The offset of bytes that nothing else writes."""
        self._slots[kind] += SLOT
        if self._slots[kind] > HALF:
            raise Ended
        return self._slots[kind] - SLOT

    def target(self, kind):
        return self.buffers[kind].plus(self.slot(kind))

    def source(self, kind):
        return self.buffers[kind].plus(HALF + 4 * self.random.randrange(64))

    def record(self, layout, *values):
        """The address of a C record, which lives as long as the sequence."""
        self._kept.append(ctypes.create_string_buffer(struct.pack(layout, *values), 256))
        return Named("{" + " ".join(map(str, values)) + "}", ctypes.addressof(self._kept[-1]))

    def out(self):
        return Named("out", self.record(""))

    def read(self, layout, address):
        return struct.unpack_from(layout, ctypes.string_at(address, 256))

    def call(self, name, *arguments, shows=None, enqueues=False):
        """True if it succeeds. `shows` then gives its results."""
        shown = (f"{each}:captured" if self._is_captured(each) else str(each) for each in arguments)
        line = f"{name}({', '.join(shown)})" + " during a capture" * bool(self.capturing)
        if self._echoes:
            print(line, "behind a gate" * self.runtime.has_gate, flush=True)
        status, waited = self.runtime.call(name, *arguments)
        if status == Status.NotReady and name.endswith("Query"):  # AMD's may have queued a barrier of its own
            self.runtime.settle()
            status, waited = self.runtime.call(name, *arguments)
        outcome = status_name(status).removeprefix("hipError").removeprefix("hip") + " waits" * waited
        if shows and not status:
            outcome += f" gives {shows()}"
        if waited or enqueues:
            self.runtime.settle()
        self.trace.append((line, outcome))
        if waited or enqueues:
            self.look(ON_DEVICE)
        if status and len(self.capturing) > 1 and self.is_spoilt():
            raise Ended  # ROCm 6 spoils only one of its streams
        return not status

    def is_spoilt(self):
        out, invalidated = self.out(), (2,)
        statuses = (self.runtime.invoke("hipStreamIsCapturing", each, out) for each in self.capturing)
        return any(self.read("i", out) == invalidated for _ in statuses)

    def _is_captured(self, argument):
        return any(argument is each for each in (*self.capturing, *self.captured_events))

    def create(self, prefix, name, *arguments, enqueues=False):
        """For a call that writes a handle or a pointer to its first argument. Gives that, or None."""
        out = self.mostly(self.out(), *[self.out()] * 3, NULL)

        def shows():
            return "something" if self.read("P", out)[0] else "null"

        self._count += 1
        if self.call(name, out, *arguments, shows=shows, enqueues=enqueues) and self.read("P", out)[0]:
            return Named(f"{prefix}{self._count}", *self.read("P", out))
        return None

    def look(self, kinds):
        """Which work has run shows in memory. Only wavesan's guard keeps the CPU from the other kinds."""
        sums = (f"{kind} {crc32(ctypes.string_at(self.buffers[kind], SIZE)):08x}" for kind in kinds)
        self.trace.append(("the results so far", f"{', '.join(sums)}, host {self._host_calls.value}"))

    def finish(self):
        """Compares all memory, and leaves the runtime as the sequence found it."""
        invoke = self.runtime.invoke
        if self.runtime.has_gate:
            self.runtime.open_gate()
        for stream in reversed(self.streams):
            invoke("hipStreamSynchronize", stream)
        for name, handles in (
            ("hipEventDestroy", self.events),
            (
                "hipStreamDestroy",
                [*self.capturing[1:], *(s for s in self.streams if s not in self.capturing[1:])],
            ),
        ):
            for handle in handles:
                invoke(name, handle)
        invoke("hipThreadExchangeStreamCaptureMode", self.record("i", 0))
        self.capturing = []
        self.call("hipDeviceSynchronize")
        self.runtime.settle()
        self.look(MEMORIES)
        if self.wrote_variable:
            pageable, to_device, to_host = self.buffers["pageable"], 1, 2
            self.call("hipMemcpyFromSymbol", pageable, self.buffers.variable, HALF, 0, to_host)
            self.look(["pageable"])
            ctypes.memset(pageable, 0, HALF)
            invoke("hipMemcpyToSymbol", self.buffers.variable, pageable, HALF, 0, to_device)
        for name, handles in (
            ("hipGraphExecDestroy", self.executables),
            ("hipGraphDestroy", [each.handle for each in self.graphs]),
        ):
            for handle in handles:
                invoke(name, handle)
        for pointer, maker in self.allocations.items():
            invoke("hipHostUnregister" if maker == "hipHostRegister" else "hipFree", pointer)
        invoke("hipGetLastError")
