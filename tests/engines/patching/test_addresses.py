"""The addresses that probe code computes are those that the instruction then touches."""

import struct

import pytest

from cdna.asmkernel import AsmKernel
from cdna.device import Schedule
from cdna.emulator import Emulator
from cdna.isa import GFX950, access_of, assemble
from engines.patching import addresses
from engines.patching.operands import Names
from patcher.assembly import with_values
from tests.engines.patching.kernels import SET_UP, launch_on

LDS = -1 << 32
STRIDE = "s_or_b32 s13, s13, 24 << 16\ns_mov_b32 s14, 20"
APERTURES = """
    s_mov_b64 s[20:21], src_shared_base
    s_mov_b64 s[22:23], src_private_base
    v_writelane_b32 v5, s21, 1
    v_writelane_b32 v4, 40, 1
    v_writelane_b32 v5, s23, 2
"""

# For each lane, the offset in the buffer, or LDS plus the offset there, or None.
CASES = [
    ("", "ds_read2st64_b32 v[12:13], v3 offset0:2 offset1:3", lambda lane: LDS + 16 * lane + 512),
    ("s_mov_b32 m0, 0x10040", "ds_read_addtid_b32 v12 offset:8", lambda lane: LDS + 72 + 4 * lane),
    (
        "s_mov_b32 m0, 0x10040",
        "global_load_lds_dwordx4 v[4:5], off offset:16",
        lambda lane: LDS + 0x10050 + 16 * lane,
    ),
    ("", "global_load_dword v12, v2, s[8:9] offset:-8", lambda lane: 16 * lane - 8),
    ("", "global_load_dword v12, v[4:5], off offset:-8", lambda lane: 16 * lane - 8),
    (
        APERTURES,
        "flat_load_dword v12, v[4:5] offset:4",
        lambda lane: {1: LDS + 44, 2: None}.get(lane, 16 * lane + 4),
    ),
    (
        "",
        "buffer_load_dwordx2 v[12:13], v2, s[12:15], 32 offen offset:4",
        lambda lane: 16 * lane + 36 if lane < 60 else None,
    ),
    (
        "",
        "buffer_load_dwordx4 v[12:15], v2, s[12:15], 0 offen",
        lambda lane: 16 * lane if lane < 62 else None,
    ),
    ("s_mov_b32 s20, 2000", "buffer_load_dword v12, off, s[12:15], s20", lambda lane: None),
    (
        STRIDE,
        "buffer_load_dword v12, v1, s[12:15], 0 idxen offset:4",
        lambda lane: 24 * lane + 4 if lane < 20 else None,
    ),
    ("s_mov_b32 s20, 64", "s_load_dword s21, s[8:9], s20 offset:-8", lambda lane: 56),
    ("", "s_buffer_load_dword s21, s[12:15], 996", lambda lane: 996),
    ("", "s_buffer_load_dword s21, s[12:15], 1000", lambda lane: None),
]


@pytest.mark.parametrize(("before", "text", "expected"), CASES, ids=[case[1] for case in CASES])
def test_lane_addresses(before, text, expected):
    access, names = access_of(assemble(GFX950, text)), Names()
    lines = addresses.locate(access, names)
    if access.to_lds:
        lines += [*addresses.delivery_offset(access), "v_mov_b32 {at[1]}, -1"]
    places = {name: (each.number, each.dwords) for name, each in names.hook(None).operands.items()}
    places |= {name: hex(value) for name, value in names.constants.items()}
    places |= {"at": (256 + 24, 2), "lanes": (24, 2), "k": (26, 2)}
    keep = "v_cndmask_b32_e64 v26, 0, 1, s[24:25]\nglobal_store_dwordx3 v2, v[24:26], s[8:9]"
    body = "\n".join([SET_UP, before, with_values("\n".join(lines), places), keep])
    code, device = AsmKernel(body, args=("ptr",), lds=4096).build(), Emulator()
    launch, buffer = launch_on(device, code, "kernel", groups=1, block=64)
    assert not device.dispatch(device.load(code), launch, Schedule()).faults
    rows = struct.iter_unpack("<qI4x", device.read(buffer.address, 1024))
    found = [address - buffer.address * (address >= 0) if is_on else None for address, is_on in rows]
    assert found == [expected(lane) for lane in range(64)]
