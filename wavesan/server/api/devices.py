"""Devices, contexts, versions and errors."""

import struct
from functools import partial
from typing import Any

from cdna.emulator import Emulator
from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from cdna.isa import TARGETS
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.forwarded import Forwarded
from wavesan.server.properties import architecture, device_properties

serves = Handlers()

_FIRST_CONTEXT = 0x5500_0000  # a context is its device's index above this
_OTHER_ATTRIBUTES = {
    abi.PHYSICAL_COMPUTE_UNITS: "multiProcessorCount",
    abi.WALL_CLOCK_RATE: "wallClockRate",
    abi.DIES: "dies",
}
_PER_THREAD_DEFAULT_STREAM = 2
_STACK_SIZE = 0  # hipLimitStackSize
_XGMI = 4  # hsa_amd_link_info_type_t
_RENAMED_IN_6 = ("hipGetDeviceProperties", "hipChooseDevice")


def _properties(call: Call, device: int) -> dict[str, Any]:
    target = TARGETS[call.process.code.target]
    return {
        "name": f"wavesan emulator ({target})".encode(),
        "uuid": f"wavesan{call.device(device):09}".encode(),
        "gcnArchName": architecture(target).encode(),
        "pciBusID": device + 1,
        **device_properties(target),
    }


def _bus(device: int) -> bytes:
    return b"0000:%02x:00.0" % (device + 1)


def _elements(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


@serves(
    "hipGetDevicePropertiesR0600", "hipGetDevicePropertiesR0000", "hipGetDeviceProperties", emulated_only=True
)
def get_properties(call: Call, out: int, device: U32) -> None:
    values, new = _properties(call, device), call.name.endswith("R0600")
    record = bytearray(abi.PROPERTIES_BYTES if new else abi.OLD_PROPERTIES_BYTES)
    for name, (layout, offset, old_offset, _) in abi.PROPERTIES.items():
        if (place := offset if new else old_offset) is not None:
            struct.pack_into(layout, record, place, *_elements(values[name]))
    call.give(f"{len(record)}s", out, record)


@serves("hipDeviceGetAttribute", emulated_only=True)
def get_attribute(call: Call, out: int, attribute: U32, device: U32) -> None:
    """What is not listed is a feature that the emulator lacks."""
    call.require_result(out)
    values = _properties(call, device)
    known = {number: values[name] for number, name in _OTHER_ATTRIBUTES.items()}
    for name, (_, _, _, numbers) in abi.PROPERTIES.items():
        known.update(zip(numbers, _elements(values[name]), strict=False))
    call.give("i", out, known.get(attribute, 0))


@serves("hipDeviceGetName", "hipDeviceGetPCIBusId", emulated_only=True)
def get_name(call: Call, out: int, size: U32, device: U32) -> None:
    name = _properties(call, device)["name"] if call.name.endswith("Name") else _bus(call.device(device))
    if not size:
        raise HipError(Status.InvalidValue)
    call.give(f"{min(size, len(name) + 1)}s", out, name[: size - 1])


@serves("hipDeviceGetUuid", emulated_only=True)
def get_uuid(call: Call, out: int, device: U32) -> None:
    call.give("16s", out, _properties(call, device)["uuid"])


@serves("hipDeviceComputeCapability", emulated_only=True)
def compute_capability(call: Call, major: int, minor: int, device: U32) -> None:
    for out, name in ((major, "major"), (minor, "minor")):
        call.give("i", out, _properties(call, device)[name])


@serves("hipDeviceTotalMem", emulated_only=True)
def total_memory(call: Call, out: int, device: U32) -> None:
    call.give("N", out, _properties(call, device)["totalGlobalMem"])


@serves("hipGetDeviceCount", emulated_only=True)
def get_count(call: Call, out: int) -> None:
    call.give("i", out, call.process.backend.devices)


@serves("hipDeviceGet", emulated_only=True)
def get_by_ordinal(call: Call, out: int, ordinal: U32) -> None:
    call.require_result(out)
    call.give("i", out, call.device(ordinal))


@serves("hipGetDevice", "hipCtxGetDevice", emulated_only=True)
def get_device(call: Call, out: int) -> None:
    call.give("i", out, call.thread.device)


@serves("hipSetDevice")
def set_device(call: Call, device: U32) -> None:
    call.forward()
    call.thread.device = call.device(device)


@serves("hipDeviceCanAccessPeer", emulated_only=True)
def can_access_peer(call: Call, out: int, device: U32, peer: U32) -> None:
    call.require_result(out)
    call.give("i", out, call.device(device) != call.device(peer))


@serves("hipDeviceGetP2PAttribute", emulated_only=True)
def peer_attribute(call: Call, out: int, attribute: U32, device: U32, peer: U32) -> None:
    """Of hipDeviceP2PAttr: the rank is 0, access and atomics work, and arrays do not."""
    if call.device(device) == call.device(peer):
        raise HipError(Status.InvalidDevice)
    call.give("i", out, attribute in (1, 2))


@serves("hipExtGetLinkTypeAndHopCount", emulated_only=True)
def link(call: Call, device: U32, peer: U32, kind: int, hops: int) -> None:
    call.device(max(device, peer))
    call.give("I", kind, _XGMI)
    call.give("I", hops, 1)


@serves("hipDeviceGetByPCIBusId", emulated_only=True)
def get_by_bus(call: Call, out: int, address: int) -> None:
    buses = [_bus(device) for device in range(call.process.backend.devices)]
    if (wanted := call.channel.text(address).lower().encode()) not in buses:
        raise HipError(Status.InvalidValue)
    call.give("i", out, buses.index(wanted))


@serves("hipDevicePrimaryCtxGetState", emulated_only=True)
def context_state(call: Call, device: U32, flags: int, active: int) -> None:
    call.device(device)
    call.give("I", flags, 0)
    call.give("i", active, 1)


def _peers(call: Call, peer: int) -> tuple[int, int]:
    call.require(
        call.device(peer) != call.thread.device, "A device is not its own peer.", Status.InvalidDevice
    )
    return call.thread.device, peer


@serves("hipDeviceEnablePeerAccess", emulated_only=True)
def enable_peer_access(call: Call, peer: U32, flags: U32) -> None:
    call.require(not flags, "The flags must be 0.")
    access, pair = call.process.memory.peer_access, _peers(call, peer)
    if pair in access.enabled:
        raise HipError(Status.PeerAccessAlreadyEnabled)
    access.enabled.add(pair)
    access.mapped_owners.add(peer)


@serves("hipDeviceDisablePeerAccess", emulated_only=True)
def disable_peer_access(call: Call, peer: U32) -> None:
    enabled, pair = call.process.memory.peer_access.enabled, _peers(call, peer)
    call.require(pair in enabled, "That access is not enabled.", Status.PeerAccessNotEnabled)
    enabled.remove(pair)


@serves("hipDevicePrimaryCtxRelease", emulated_only=True)
def about_a_device(call: Call, device: U32) -> None:
    call.device(device)


@serves(
    *(
        "hipInit",
        "hipSetDeviceFlags",
        "hipDeviceSetCacheConfig",
        "hipDeviceSetSharedMemConfig",
        "hipCtxDestroy",
    ),
    *("hipProfilerStart", "hipProfilerStop", "hipDevicePrimaryCtxSetFlags", "hipRegisterTracerCallback"),
    emulated_only=True,
)
def tune(call: Call) -> None:
    """Nothing that these set can be seen on the emulator."""


@serves("hipGetDeviceFlags", "hipDeviceGetCacheConfig", "hipDeviceGetSharedMemConfig", emulated_only=True)
@serves(
    "hipCtxGetFlags", "hipChooseDevice", "hipChooseDeviceR0000", "hipChooseDeviceR0600", emulated_only=True
)
def get_tuning(call: Call, out: int) -> None:
    """No flag is ever set, and the first device is as good as any."""
    call.give("I", out, 0)


@serves("hipDeviceSetLimit", emulated_only=True)
def set_limit(call: Call, limit: U32, value: int) -> None:
    call.process.settings["limit", limit] = value
    if limit == _STACK_SIZE and isinstance(device := call.process.backend.device, Emulator):
        device.stack_bytes = max(device.stack_bytes, value + -value % 16)


@serves("hipDeviceGetLimit", emulated_only=True)
def get_limit(call: Call, out: int, limit: U32) -> None:
    call.give("N", out, call.process.settings.get(("limit", limit), 1024))


@serves("hipDriverGetVersion", "hipRuntimeGetVersion", emulated_only=True)
def get_version(call: Call, out: int) -> None:
    call.give("i", out, abi.VERSION)


@serves("hipDevicePrimaryCtxRetain", emulated_only=True)
def retain_context(call: Call, out: int, device: U32) -> None:
    call.give("P", out, _FIRST_CONTEXT + call.device(device))


@serves("hipCtxGetCurrent", emulated_only=True)
def get_context(call: Call, out: int) -> None:
    call.give("P", out, _FIRST_CONTEXT + call.thread.device)


@serves("hipCtxCreate", "hipCtxSetCurrent", "hipCtxPushCurrent", "hipCtxPopCurrent")
def change_context(call: Call, context: int, flags: U32, device: U32) -> None:
    thread, backend = call.thread, call.process.backend
    if isinstance(backend, Forwarded):
        call.forward()
        thread.device = backend.current_device()
        return
    if call.name == "hipCtxPopCurrent":
        call.give_if_asked("P", context, _FIRST_CONTEXT + thread.device)
        thread.device = thread.contexts.pop() if thread.contexts else thread.device
        return
    if call.name == "hipCtxCreate":
        call.give("P", context, _FIRST_CONTEXT + call.device(device))
        context = _FIRST_CONTEXT + device
    if context and not 0 <= context - _FIRST_CONTEXT < backend.devices:
        raise HipError(Status.InvalidContext)
    if call.name != "hipCtxSetCurrent":
        thread.contexts.append(thread.device)
    thread.device = context - _FIRST_CONTEXT if context else thread.device


@serves("hipDeviceSynchronize", "hipCtxSynchronize", "hipDeviceReset")
def synchronize(call: Call) -> None:
    call.wait_for_device(call.thread.device)
    call.process.backend.forward("hipDeviceSynchronize", ())


@serves("hipGetLastError", "hipExtGetLastError", "hipPeekAtLastError")
def last_error(call: Call) -> int:
    """Only hipExtGetLastError forgets a failure at the next call that succeeds."""
    own = call.thread.last_status if "Ext" in call.name else call.thread.last_error
    status = call.process.failure if call.process.knows_failure else own
    call.process.failed_calls.read(call.caller.thread)
    if call.name == "hipGetLastError":
        call.thread.last_error = 0
    return status


@serves("hipGetErrorName", "hipGetErrorString", emulated_only=True)
def error_text(call: Call, status: U32) -> int:
    return call.process.text(abi.status_name(status))


@serves("hipDrvGetErrorName", "hipDrvGetErrorString", emulated_only=True)
def give_error_text(call: Call, status: U32, out: int) -> None:
    call.give("P", out, error_text(call, status))


@serves("hipGetProcAddress")
def get_proc_address(call: Call, symbol: int, out: int, version: U32, flags: int, found: int) -> None:
    """Always one of ours, or the program would call past us."""
    name = call.channel.text(symbol)
    if name in _RENAMED_IN_6:
        name += "R0600" if version >= 600 else "R0000"
    look_up = partial(call.channel.look_up, call.process.library)
    address = look_up(name) if name.lstrip("_").startswith("hip") else 0
    if address and flags == _PER_THREAD_DEFAULT_STREAM:
        address = look_up(f"{name}_spt") or address
    call.give("P", out, address)
    call.give_if_asked("i", found, not address)
    if not address:
        raise HipError(Status.InvalidValue)


@serves("hipGetDriverEntryPoint")
def get_entry_point(call: Call, symbol: int, out: int, flags: int, found: int) -> None:
    if not flags and call.spelling != call.name:
        flags = _PER_THREAD_DEFAULT_STREAM
    get_proc_address(call, symbol, out, abi.VERSION, flags, found)
