"""The events that replay makes of the probes' records are those that the emulator sees in the original."""

import ctypes
import struct
from collections import defaultdict

import pytest

from cdna.device import Schedule
from cdna.emulator import Emulator
from cdna.events import AddressForm, EventKind, Sink, Space
from engines.record_replay.session import ENGINE
from engines.record_replay.trace import FrameKind, read_frames
from engines.sites import discover
from tests.engines.patching.kernels import ACCESSES, every_access, launch_on, patched, run

EVENT = struct.Struct("<IBBBBIHHQQ")
PART = struct.Struct("<QQiBBBBBxH4x")


def touched(data, offset, parts, origin, with_values):
    """Each byte of an event, however it is split into parts."""
    found = set()
    for _ in range(parts):
        lanes, base, stride, width, space, effect, form, has_values, size = PART.unpack_from(data, offset)
        payload = offset + PART.size
        if form == AddressForm.STRIDED:
            addresses = [base + lane * stride for lane in range(64)]
        elif form == AddressForm.OFFSETS:
            addresses = [base + each for each in struct.unpack_from("<64I", data, payload)]
        else:
            addresses = struct.unpack_from("<64Q", data, payload)
        values = payload + 256 * form
        for lane in (lane for lane in range(64) if lanes >> lane & 1):
            address = addresses[lane] % 2**64 - (origin if space == Space.GLOBAL else 0)
            for byte in range(width):
                value = has_values and with_values and data[values + byte // 4 * 256 + lane * 4 + byte % 4]
                found.add((space, effect, address + byte, has_values, value))
        offset += size
    return found


def by_wave(data, sites, origin):
    waves, offset = defaultdict(list), 0
    while offset < len(data):
        size, kind, queue, scope, parts, workgroup, wave, operand, site, _ = EVENT.unpack_from(data, offset)
        described = (EventKind(kind), operand)
        if kind not in (EventKind.START, EventKind.END):
            described += (sites.at[site].instruction.text, site, queue, scope)
        if kind == EventKind.ACCESS and site not in sites.kernarg_loads:
            described += (
                touched(data, offset + EVENT.size, parts, origin, not sites.at[site].access.to_lds),
            )
        waves[workgroup, wave].append(described)
        offset += size
    return waves


def observed(code, family):
    device, chunks = Emulator(), []
    launch, buffer = launch_on(device, code, family, block=96)
    consume = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)(
        lambda _, chunk, size: chunks.append(ctypes.string_at(chunk, size))
    )
    sink = Sink(ctypes.cast(consume, ctypes.c_void_p).value, 0)
    execution = device.dispatch(device.load(code), launch, Schedule(), observer=lambda _: sink)
    assert execution.finished and not execution.faults
    return b"".join(chunks), buffer.address, device.read(buffer.address, buffer.size)


@pytest.mark.parametrize("family", ACCESSES)
def test_replayed_events_are_the_emulators(family, tmp_path):
    code = every_access()
    sites = discover(code, code.kernel(family))
    events, origin, memory = observed(code, family)
    result = run(ENGINE, patched(ENGINE.name, code), family, block=96, trace=tmp_path / "trace")
    assert (result.engine_result.findings, result.engine_result.gaps) == ((), ())
    assert result.memory == memory
    replayed = b"".join(
        content for kind, content in read_frames(tmp_path / "trace") if kind is FrameKind.EVENTS
    )
    expected, actual = by_wave(events, sites, origin), by_wave(replayed, sites, result.address)
    assert len(expected) == 4
    for wave in expected:
        for ours, theirs in zip(actual[wave], expected[wave], strict=True):
            assert ours == theirs
