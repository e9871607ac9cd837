"""Runs the mock's dispatch packets on the emulator. queues.c imports this, and then calls `dispatch`."""

import ctypes
import os
import re
import struct
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from cdna.asmkernel import AsmKernel
from cdna.codeobject import DESCRIPTOR_SIZE, CodeObject, Descriptor, Kernel
from cdna.device import DeviceError
from cdna.emulator.packets import DispatchPacket, PacketProcessor
from engines.checkers.bounds import OutOfBounds
from tools.real_runtime.topology import COMPUTE_UNITS

_PROCESS = ctypes.CDLL(None)
_MAPPING = struct.Struct("<3Q")
_MAPPINGS = 65536
_LINK = struct.Struct("<4Q")  # a link_map: the load address, the URI, and the dynamic table, the next link
_URI = re.compile(r"(file|memory)://(.*?)(?:#offset=(\w+)&size=(\w+))?")
_S_ENDPGM = bytes.fromhex("000081bf")
_LONGEST_BLIT = 3072

_loaded: dict[tuple[int, str], tuple[CodeObject, dict[int, Kernel]]] = {}


def mappings() -> list[tuple[int, int, int]]:
    """The address, size and KFD flags of all that the GPU may access."""
    table = ctypes.create_string_buffer(_MAPPING.size * _MAPPINGS)
    used = memoryview(table)[: _MAPPING.size * _PROCESS.mock_kfd_mappings(table)]
    return [each for each in _MAPPING.iter_unpack(used) if each[1]]


def _read(address: int, size: int) -> bytes:
    """Raises OSError where a plain read would crash, as when the loader frees something meanwhile."""
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _loaded_objects() -> Iterator[tuple[int, str]]:
    """The load address and the URI of each code object, from the list that ROCr keeps for debuggers."""
    debug = ctypes.addressof(ctypes.c_int.in_dll(_PROCESS, "_amdgpu_r_debug"))
    link = int.from_bytes(_read(debug + 8, 8), "little")
    while link:
        base, name, _, link = _LINK.unpack(_read(link, _LINK.size))
        yield base, _read(name, 4096).partition(b"\0")[0].decode()


def _is_in_memory(code: CodeObject, base: int) -> bool:
    fixed = (each for each in code.segments if each.loaded and each.executable)
    return all(
        _read(base + each.address, each.file_size) == code.read(each.address, each.file_size)
        for each in fixed
    )


def _kernel_at(descriptor: int) -> tuple[CodeObject, Kernel, int | None]:
    """With the address at which the object is loaded, which a blit kernel has none of."""
    base, uri = max((each for each in _loaded_objects() if each[0] <= descriptor), default=(0, ""))
    if (base, uri) in _loaded and not _is_in_memory(_loaded[base, uri][0], base):
        del _loaded[base, uri]  # another object has taken its place
    if (base, uri) not in _loaded and (match := _URI.fullmatch(uri)):
        offset, size = int(match[3] or "0", 0), int(match[4] or "0", 0)
        data = _read(offset, size) if match[1] == "memory" else Path(unquote(match[2])).read_bytes()[offset:]
        code = CodeObject(data[: size or None])
        if not _is_in_memory(code, base):
            raise DeviceError(f"AMD's loader put other code into memory than {uri} holds.")
        _loaded[base, uri] = code, {kernel.descriptor_address: kernel for kernel in code.kernels}
    if (base, uri) in _loaded and (kernel := _loaded[base, uri][1].get(descriptor - base)):
        return _loaded[base, uri][0], kernel, base
    header = Descriptor.decode(_read(descriptor, DESCRIPTOR_SIZE))
    text = _read(descriptor + header.kernel_code_entry_byte_offset, _LONGEST_BLIT)
    code = _blit_kernel(text[: text.index(_S_ENDPGM)])
    return code, code.kernels[0], None


@cache
def _blit_kernel(text: bytes) -> CodeObject:
    """ROCr's own copy and fill kernels are bare machine code, which the emulator needs in an object."""
    body = "\n".join(f".long {word}" for (word,) in struct.iter_unpack("<I", text))
    return AsmKernel(body, "blit", vgprs=64).build("gfx942")


@cache
def _processor(queue: int) -> PacketProcessor:
    """Each queue has its own, so that kernels of different queues overlap."""
    return PacketProcessor(compute_units=COMPUTE_UNITS)


@ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)  # type: ignore[untyped-decorator]
def dispatch(address: int, index: int, queue: int) -> None:
    """A fault ends the process, as it does on a GPU."""
    try:
        packet, processor = DispatchPacket.read(address, index, queue), _processor(queue)
        code, kernel, base = _kernel_at(packet.kernel_object)
        processor.map_memory(range(start, start + size) for start, size, _ in mappings())
        done = processor.run(packet, code, kernel, base)
        for fault in done.faults:
            if isinstance(fault, OutOfBounds) and fault.space == "global":
                raise DeviceError(
                    f"Memory access fault in {kernel.demangled}, at address {fault.address:#x}."
                )
        if not done.finished:
            raise DeviceError(done.reason)
    except Exception as error:
        print(
            f"real-runtime: {error if isinstance(error, DeviceError) else traceback.format_exc()}",
            file=sys.stderr,
            flush=True,
        )
        os.abort()


ctypes.c_void_p.in_dll(_PROCESS, "mock_kfd_dispatch").value = ctypes.cast(dispatch, ctypes.c_void_p).value
