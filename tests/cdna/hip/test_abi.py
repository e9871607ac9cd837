"""Has a C++ compiler hold our numbers and layouts against the HIP 7 headers in Triton's wheel."""

import re
import struct
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from cdna.hip import abi
from cdna.toolchain import zig
from wavesan.cc.rocm_folder import CLIENT as LIBRARY
from wavesan.server.api import HANDLERS
from wavesan.server.memory import MemoryKind

HEADERS = Path(find_spec("triton").origin).parent / "backends/amd/include"  # HIP 7's
XYZ = "{0}.x {0}.y {0}.z"
SIDE = "{0}Array " + XYZ.format("{0}Pos") + " {0}Ptr.ptr {0}Ptr.pitch {0}Ptr.xsize {0}Ptr.ysize "
DRIVER_SIDE = "{0}XInBytes {0}Y {0}Z {0}LOD {0}MemoryType {0}Host {0}Device {0}Array {0}Pitch {0}Height "

# Each record's fields, in the order in which the server takes or gives them.
RECORDS = {
    "hipFuncAttributes": (
        abi.FUNCTION_ATTRIBUTES,
        "binaryVersion cacheModeCA constSizeBytes localSizeBytes maxDynamicSharedSizeBytes "
        "maxThreadsPerBlock numRegs preferredShmemCarveout ptxVersion sharedSizeBytes",
    ),
    "hipPointerAttribute_t": (
        abi.POINTER_ATTRIBUTES,
        "type device devicePointer hostPointer isManaged allocationFlags",
    ),
    "hipKernelNodeParams": (
        abi.KERNEL_NODE,
        f"{XYZ.format('blockDim')} extra func {XYZ.format('gridDim')} kernelParams sharedMemBytes",
    ),
    "hipHostNodeParams": (abi.HOST_NODE, "fn userData"),
    "hipMemsetParams": (abi.FILL_NODE, "dst elementSize height pitch value width"),
    "hipMemcpy3DParms": (
        abi.COPY_3D,
        SIDE.format("src") + SIDE.format("dst") + "extent.width extent.height extent.depth",
    ),
    "HIP_MEMCPY3D": (
        abi.DRIVER_COPY_3D,
        DRIVER_SIDE.format("src") + DRIVER_SIDE.format("dst") + "WidthInBytes Height Depth",
    ),
    "hipLaunchConfig_t": (
        abi.LAUNCH_CONFIGURATION,
        f"{XYZ.format('gridDim')} {XYZ.format('blockDim')} dynamicSmemBytes stream",
    ),
    "HIP_LAUNCH_CONFIG": (
        abi.DRIVER_LAUNCH_CONFIGURATION,
        "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes hStream",
    ),
}
# The attributes whose names are not their fields' with a capital.
ATTRIBUTES = {
    "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
    "regsPerBlock": "MaxRegistersPerBlock",
    "memPitch": "MaxPitch",
    "maxThreadsDim": "MaxBlockDimX MaxBlockDimY MaxBlockDimZ",
    "maxGridSize": "MaxGridDimX MaxGridDimY MaxGridDimZ",
    "totalConstMem": "TotalConstantMemory",
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "multiProcessorCount": "MultiprocessorCount",
    "pciBusID": "PciBusId",
    "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
    "maxSharedMemoryPerMultiProcessor": "MaxSharedMemoryPerMultiprocessor",
}


def placed(record, field, offset, size):
    return f"__builtin_offsetof({record}, {field}) == {offset} && sizeof((({record} *)0)->{field}) == {size}"


def record_claims():
    for record, (layout, fields) in RECORDS.items():
        codes = "".join(code * int(count or 1) for count, code in re.findall(r"(\d*)(\D)", layout))
        for index, (field, code) in enumerate(zip(fields.split(), codes, strict=True)):
            size = struct.calcsize(code)
            yield placed(record, field, struct.calcsize(codes[: index + 1]) - size, size)


def property_claims():
    yield f"sizeof(hipDeviceProp_tR0600) == {abi.PROPERTIES_BYTES}"
    yield f"sizeof(hipDeviceProp_tR0000) == {abi.OLD_PROPERTIES_BYTES}"
    for field, (layout, offset, old_offset, numbers) in abi.PROPERTIES.items():
        yield placed("hipDeviceProp_tR0600", field, offset, struct.calcsize(layout))
        if old_offset is not None:
            yield placed("hipDeviceProp_tR0000", field, old_offset, struct.calcsize(layout))
        names = ATTRIBUTES.get(field, field[0].upper() + field[1:]).split()
        yield from (f"hipDeviceAttribute{name} == {n}" for name, n in zip(names, numbers, strict=False))


def number_claims():
    yield from (f"{abi.status_name(status)} == {status:d}" for status in abi.Status)
    yield f"hipMemcpyDefault == {abi.COPY_DEFAULT}"
    yield f"hipDeviceAttributePhysicalMultiProcessorCount == {abi.PHYSICAL_COMPUTE_UNITS}"
    yield f"hipDeviceMallocFinegrained == {abi.FINE_GRAINED}"
    yield f"hipDeviceAttributeWallClockRate == {abi.WALL_CLOCK_RATE}"
    yield f"hipDeviceAttributeNumberOfXccs == {abi.DIES}"
    yield f"HIP_VERSION_MAJOR == {abi.VERSION // 10_000_000}"
    for name, kind in (
        ("Host", MemoryKind.PINNED),
        ("Device", MemoryKind.DEVICE),
        ("Managed", MemoryKind.MANAGED),
    ):
        yield f"hipMemoryType{name} == {kind:d}"


def complaints(claims):
    lines = ["#include <hip/hip_runtime_api.h>", "#include <hip/hip_deprecated.h>"]
    lines += [f"static_assert({claim});" for claim in claims]
    flags = ["-x", "c++", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__", "-isystem", HEADERS]
    command = [zig(), "clang", *flags, "-isystem", zig().parent / "lib/include", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    return [line for line in result.stderr.splitlines() if "error:" in line]


def test_layouts_and_numbers_are_the_headers_own():
    wrong = placed("hipHostNodeParams", "userData", 4, 8)
    (only,) = complaints([*record_claims(), *property_claims(), *number_claims(), wrong])
    assert "userData" in only


@pytest.fixture(scope="module")
def exported():
    from elftools.elf.elffile import ELFFile

    with LIBRARY.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def test_the_library_has_every_function_of_the_header(exported):
    header = (HEADERS / "hip/hip_runtime_api.h").read_text()
    declared = set(re.findall(r"^hipError_t (hip[A-Z]\w+)\(", header, re.MULTILINE))
    assert len(declared) > 300
    assert declared - exported == set()


def test_every_call_that_is_served_can_be_made(exported):
    assert HANDLERS.keys() - exported == {"host function", "cpu access", "cpu stored", "cpu transfer"}
