"""Runs a few lines of assembly on arrays.

The body starts with the arrays' addresses in s[8:9], s[10:11] and s[12:13], the work-item's x in v1, and
four times that in v2. Its workgroup's ids are in s2, s3 and s4.
"""

import ctypes
import struct
from dataclasses import dataclass

import numpy as np

from cdna import isa, native
from cdna.asmkernel import AsmKernel
from cdna.codeobject import CodeObject
from cdna.device import Allocation, Completion, Launch, Schedule
from cdna.emulator import Emulator
from cdna.events import AddressForm, Effect, Event, EventKind, Part, Sink, Space

LANES = np.arange(64, dtype=np.uint32)
PROLOGUE = """
    s_load_dwordx4 s[8:11], s[0:1], 0
    s_load_dwordx2 s[12:13], s[0:1], 16
    v_and_b32 v1, 0x3ff, v0
    v_lshlrev_b32 v2, 2, v1
    s_waitcnt lgkmcnt(0)
"""
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"


def zeros(count=64, dtype=np.uint32):
    return np.zeros(count, dtype)


def random_words(count, seed=0):
    return np.random.default_rng(seed).integers(0, 2**32, count, dtype=np.uint32)


def save(*registers, to="s[8:9]"):
    """Waits, and stores each vector register as 64 dwords of an array."""
    stores = [f"global_store_dword v2, {name}, {to} offset:{256 * row}" for row, name in enumerate(registers)]
    return "\n".join(["", WAIT, *stores, ""])


def descriptor(records, base="s10", stride=0, flags=0x20000):
    """A buffer descriptor in s[16:19]."""
    high = f"s{int(base[1:]) + 1}"
    return f"""
        s_mov_b32 s16, {base}
        s_or_b32 s17, {high}, {stride << 16}
        s_mov_b32 s18, {records}
        s_mov_b32 s19, {flags}
    """


def build(body, **options):
    return AsmKernel(PROLOGUE + body, args=("ptr", "ptr", "ptr"), **options).build()


@dataclass
class Result:
    code: CodeObject
    execution: Completion
    arrays: list[np.ndarray]
    buffers: list[Allocation]

    @property
    def out(self):
        assert self.execution.finished and not self.execution.faults, self.execution
        return self.arrays[0]

    @property
    def fault(self):
        (fault,) = self.execution.faults
        return fault

    def mnemonic(self, site):
        return isa.decode(isa.GFX950, self.code.data, self.code.file_offset(site)).mnemonic


def run(code, *arrays, groups=1, block=64, schedule=None, device=None, dynamic_lds=0, tool=None, **options):
    """`code` is a body or a built object. `tool` is the index of an array that belongs to a tool."""
    code = build(code) if isinstance(code, str) else code
    device = device or Emulator()
    buffers = [device.allocate(array.nbytes, f"arg{index}") for index, array in enumerate(arrays)]
    for buffer, array in zip(buffers, arrays, strict=True):
        device.write(buffer.address, array.tobytes())
    if tool is not None:
        device.mark_tool(buffers[tool])
    kernarg = b"".join(struct.pack("<Q", buffer.address) for buffer in buffers)
    launch = Launch(code.kernels[0], (groups * block, 1, 1), (block, 1, 1), kernarg, dynamic_lds)
    execution = device.dispatch(device.load(code), launch, schedule or Schedule(seconds=60), **options)
    results = [
        np.frombuffer(device.read(buffer.address, buffer.size), array.dtype).reshape(array.shape)
        for buffer, array in zip(buffers, arrays, strict=True)
    ]
    return Result(code, execution, results, buffers)


def listing(code):
    """The first kernel's instructions, by address."""
    function = code.function_at(code.kernels[0].entry)
    decoded = isa.decode_range(isa.GFX950, code.read(function.address, function.size), function.address)
    return dict(zip(decoded.addresses, decoded.instructions, strict=True))


@dataclass
class SeenPart:
    space: Space
    effect: Effect
    form: AddressForm
    width: int
    addresses: dict[int, int]  # by lane
    values: np.ndarray


@dataclass
class Seen:
    kind: EventKind
    header: object
    parts: list[SeenPart]


class Recorder:
    """An observer that decodes all events."""

    def __init__(self):
        self.events, self.threads = [], []
        self._callback = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * 3)(self._consume)

    def __call__(self, thread):
        self.threads.append(thread)
        return Sink(ctypes.cast(self._callback, ctypes.c_void_p).value, thread)

    def _consume(self, context, chunk, size):
        data, start = ctypes.string_at(chunk, size), 0
        while start < size:
            header = native.ctype(Event).from_buffer_copy(data, start)
            place, parts = start + native.sizeof(Event), []
            for _ in range(header.parts):
                part = native.ctype(Part).from_buffer_copy(data, place)
                parts.append(_decode_part(part, data[place + native.sizeof(Part) : place + part.size]))
                place += part.size
            self.events.append(Seen(EventKind(header.kind), header, parts))
            start += header.size


def _decode_part(part, payload):
    words = np.frombuffer(payload, np.uint32)
    strided = part.form == AddressForm.STRIDED
    offsets = [lane * part.stride for lane in range(64)] if strided else words[:64].tolist()
    addresses = {lane: (part.base + offsets[lane]) % 2**64 for lane in range(64) if part.lanes >> lane & 1}
    values = words[0 if strided else 64 :].reshape(-1, 64)
    return SeenPart(
        Space(part.space), Effect(part.effect), AddressForm(part.form), part.width, addresses, values
    )
