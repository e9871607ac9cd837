"""Numbers and layouts from the HIP 7 headers. A test holds them against those headers."""

import struct
from enum import IntEnum

VERSION = 70125424  # 7.1
COPY_DEFAULT = 4  # hipMemcpyDefault: the pointers tell the direction
FINE_GRAINED, SIGNAL_MEMORY, UNCACHED = 1, 2, 3  # the flags of hipExtMallocWithFlags
NON_BLOCKING, LOW_PRIORITY = 1, 1  # of a stream
# The markers in a launch's `extra`.
BUFFER_POINTER, BUFFER_SIZE, EXTRA_END = 1, 2, 3


class Status(IntEnum):
    """hipError_t, as far as we give or name it."""

    Success = 0
    InvalidValue = 1
    OutOfMemory = 2
    NotInitialized = 3
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidMemcpyDirection = 21
    InsufficientDriver = 35
    MissingConfiguration = 52
    InvalidDeviceFunction = 98
    NoDevice = 100
    InvalidDevice = 101
    InvalidImage = 200
    InvalidContext = 201
    NoBinaryForGpu = 209
    UnsupportedLimit = 215
    FileNotFound = 301
    InvalidHandle = 400
    IllegalState = 401
    NotFound = 500
    NotReady = 600
    IllegalAddress = 700
    PeerAccessAlreadyEnabled = 704
    PeerAccessNotEnabled = 705
    ContextIsDestroyed = 709
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    NotSupported = 801
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901
    StreamCaptureUnmatched = 903
    StreamCaptureUnjoined = 904
    StreamCaptureIsolation = 905
    StreamCaptureImplicit = 906
    CapturedEvent = 907
    StreamCaptureWrongThread = 908
    GraphExecUpdateFailure = 910
    Unknown = 999


def status_name(code: int) -> str:
    if code not in list(Status):
        return f"HIP error {code}"
    return f"hipError{Status(code).name}" if code else "hipSuccess"


# Records, as formats of the struct module with C's alignment.
FUNCTION_ATTRIBUTES = "iiNNiiiiiN"  # hipFuncAttributes
POINTER_ATTRIBUTES = "iiPPiI"  # hipPointerAttribute_t
KERNEL_NODE = "3IPP3IPI"  # hipKernelNodeParams
HOST_NODE = "PP"  # hipHostNodeParams
FILL_NODE = "PINNIN"  # hipMemsetParams
COPY_3D = "19N"  # hipMemcpy3DParms
DRIVER_COPY_3D = "4NI5N4NI5N3N"  # HIP_MEMCPY3D
LAUNCH_CONFIGURATION = "6INP"  # the start of hipLaunchConfig_t
DRIVER_LAUNCH_CONFIGURATION = "7IP"  # the start of HIP_LAUNCH_CONFIG

PROPERTIES_BYTES, OLD_PROPERTIES_BYTES = 1472, 792

# Fields of hipDeviceProp_t: the format, the offset in version R0600, the offset in R0000 if it is there, and
# the hipDeviceAttribute_t of each element.
PROPERTIES: dict[str, tuple[str, int, int | None, tuple[int, ...]]] = {
    "name": ("256s", 0, 0, ()),
    "uuid": ("16s", 256, None, ()),
    "totalGlobalMem": ("Q", 288, 256, ()),
    "sharedMemPerBlock": ("Q", 296, 264, (74,)),
    "regsPerBlock": ("i", 304, 272, (71,)),
    "warpSize": ("i", 308, 276, (87,)),
    "memPitch": ("Q", 312, 712, (58,)),
    "maxThreadsPerBlock": ("i", 320, 280, (56,)),
    "maxThreadsDim": ("3i", 324, 284, (26, 27, 28)),
    "maxGridSize": ("3i", 336, 296, (29, 30, 31)),
    "clockRate": ("i", 348, 308, (5,)),
    "totalConstMem": ("Q", 352, 320, (83,)),
    "major": ("i", 360, 328, (23,)),
    "minor": ("i", 364, 332, (61,)),
    "multiProcessorCount": ("i", 388, 336, (63,)),
    "canMapHostMemory": ("i", 400, 388, (3,)),
    "concurrentKernels": ("i", 576, 360, (8,)),
    "pciBusID": ("i", 584, 368, (67,)),
    "unifiedAddressing": ("i", 604, None, (85,)),
    "memoryClockRate": ("i", 608, 312, (60,)),
    "memoryBusWidth": ("i", 612, 316, (59,)),
    "l2CacheSize": ("i", 616, 340, (19,)),
    "maxThreadsPerMultiProcessor": ("i", 624, 344, (57,)),
    "sharedMemPerMultiprocessor": ("Q", 640, None, (76,)),
    "regsPerMultiprocessor": ("i", 648, None, (72,)),
    "managedMemory": ("i", 652, 772, (24,)),
    "concurrentManagedAccess": ("i", 676, 780, (9,)),
    "cooperativeLaunch": ("i", 688, 656, (10,)),
    "sharedMemPerBlockOptin": ("Q", 696, None, (75,)),
    "hostRegisterSupported": ("i", 728, None, (90,)),
    "memoryPoolsSupported": ("i", 744, None, (88,)),
    "gcnArchName": ("256s", 1160, 396, ()),
    "maxSharedMemoryPerMultiProcessor": ("Q", 1416, 376, (10002,)),
}


# The hipDeviceAttribute_t that have no field of their own.
PHYSICAL_COMPUTE_UNITS, WALL_CLOCK_RATE, DIES = 10015, 10017, 10018


def target_in(properties: bytes | bytearray) -> str:
    return target_id_in(properties)[0]


def target_id_in(properties: bytes | bytearray) -> list[str]:
    """The processor of an R0600 hipDeviceProp_t, and then its features."""
    layout, offset, _, _ = PROPERTIES["gcnArchName"]
    name: bytes = struct.unpack_from(layout, properties, offset)[0]
    return name.partition(b"\0")[0].decode(errors="replace").split(":")
