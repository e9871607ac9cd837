import numpy as np
import pytest

from cdna.device import Schedule
from engines.checkers.bounds import OutOfBounds
from engines.checkers.dropped import LdsOutOfRange
from tests.cdna.emulator.harness import LANES, WAIT, build, descriptor, random_words, run, save, zeros

DATA = random_words(512)
BYTES = DATA.view(np.uint8)
FILL_LDS = f"""
    v_lshlrev_b32 v3, 4, v1
    global_load_dwordx4 v[4:7], v3, s[10:11]
    global_load_dwordx4 v[8:11], v3, s[10:11] offset:1024
    {WAIT}
    ds_write_b128 v3, v[4:7]
    ds_write_b128 v3, v[8:11] offset:1024
"""


def at(offsets, dtype):
    size = np.dtype(dtype).itemsize
    return np.array([BYTES[offset : offset + size].view(dtype)[0] for offset in offsets])


@pytest.mark.parametrize("lanes", [2**64 - 1, 0x0F0F_0000_FFFF_0001])
@pytest.mark.parametrize(
    ("suffix", "width"),
    [("byte", 1), ("short", 2), ("dword", 4), *((f"dwordx{n}", 4 * n) for n in (2, 3, 4))],
)
def test_a_copy_moves_exactly_its_lanes_bytes_at_any_alignment(suffix, width, lanes):
    data = "v4" if width <= 4 else f"v[4:{3 + width // 4}]"
    body = f"""
        s_mov_b32 exec_lo, {lanes & 0xFFFFFFFF}
        s_mov_b32 exec_hi, {lanes >> 32}
        v_mul_u32_u24 v3, 19, v1
        global_load_{"u" * (width < 4)}{suffix} {data}, v3, s[10:11] offset:3
        {WAIT}
        global_store_{suffix} v3, {data}, s[8:9] offset:1
    """
    expected = zeros(2048, np.uint8)
    for lane in range(64):
        if lanes >> lane & 1:
            expected[19 * lane + 1 :][:width] = BYTES[19 * lane + 3 :][:width]
    assert np.array_equal(run(body, zeros(2048, np.uint8), DATA).out, expected)


def test_narrow_loads_extend_and_d16_clears_the_other_half():
    loads = ["sbyte", "sshort", "sbyte_d16", "short_d16_hi", "ubyte_d16_hi"]
    body = "".join(f"global_load_{name} v{4 + n}, v1, s[10:11]\n" for n, name in enumerate(loads))
    out = run(body + save("v4", "v5", "v6", "v7", "v8"), zeros((5, 64)), DATA).out
    assert np.array_equal(out[0].view(np.int32), at(LANES, np.int8))
    assert np.array_equal(out[1].view(np.int32), at(LANES, np.int16))
    assert np.array_equal(out[2], at(LANES, np.int8).astype(np.uint16))
    assert np.array_equal(out[3], at(LANES, np.uint16).astype(np.uint32) << 16)
    assert np.array_equal(out[4], at(LANES, np.uint8).astype(np.uint32) << 16)


def test_a_d16_store_takes_the_high_half():
    body = f"global_load_dword v4, v2, s[10:11]\n{WAIT}\nglobal_store_short_d16_hi v2, v4, s[8:9]"
    assert np.array_equal(run(body, zeros(), DATA).out, DATA[:64] >> 16)


def test_lanes_of_one_load_may_reach_different_allocations():
    body = """
        v_and_b32 v3, 1, v1
        v_cmp_eq_u32 vcc, 1, v3
        v_mov_b64 v[4:5], s[10:11]
        v_mov_b64 v[6:7], s[12:13]
        v_cndmask_b32 v4, v4, v6, vcc
        v_cndmask_b32 v5, v5, v7, vcc
        global_load_dword v4, v[4:5], off offset:4
    """
    out = run(body + save("v4"), zeros(), np.uint32([1, 2]), np.uint32([3, 4])).out
    assert np.array_equal(out, 2 + LANES % 2 * 2)


def test_ds_pairs_scale_their_offsets_and_wrap_in_32_bits():
    body = f"""{FILL_LDS}
        ds_read2_b32 v[4:5], v2 offset0:3 offset1:200
        ds_read2st64_b32 v[6:7], v2 offset0:1 offset1:5
        v_lshlrev_b32 v3, 3, v1
        ds_read2_b64 v[8:11], v3 offset0:1 offset1:70
        v_subrev_u32 v3, 400, v2
        ds_read_b32 v3, v3 offset:408
        s_mov_b32 m0, 16
        ds_read_addtid_b32 v12 offset:4
    """
    out = run(build(body + save(*(f"v{n}" for n in range(3, 13))), lds=2048), zeros((10, 64)), DATA).out
    wide = [2 * LANES + first for first in (2, 3, 140, 141)]
    places = [LANES + 2, LANES + 3, LANES + 200, LANES + 64, LANES + 320, *wide, LANES + 5]
    assert np.array_equal(out, DATA[np.array(places)])


def fields(rows, bits):
    """For each lane, the elements that its dwords hold."""
    stream = np.unpackbits(np.ascontiguousarray(rows).view(np.uint8), bitorder="little")
    return stream.reshape(64, -1, bits) @ (1 << np.arange(bits))


@pytest.mark.parametrize(
    ("name", "bits", "dwords"),
    [("b64_tr_b16", 16, 2), ("b64_tr_b8", 8, 2), ("b64_tr_b4", 4, 2), ("b96_tr_b6", 6, 3)],
)
def test_a_transposed_read_gives_each_lane_a_column(name, bits, dwords):
    body = f"{FILL_LDS}\nds_read_{name} v[4:{3 + dwords}], v3" + save("v4", "v5", "v6")
    out = run(build(body, lds=2048), zeros((3, 64)), DATA).out
    read = fields(DATA[:256].reshape(64, 4)[:, :dwords], bits)
    assert np.array_equal(
        fields(out[:dwords].T, bits), read.reshape(4, -1, 16).swapaxes(1, 2).reshape(64, -1)
    )


def test_permutes_take_nothing_from_lanes_that_are_off():
    body = """
        v_add_u32 v3, 100, v1
        v_mov_b32 v4, 7
        v_mov_b32 v5, 7
        s_mov_b64 exec, -3
        ds_bpermute_b32 v4, v2, v3 offset:4
        ds_permute_b32 v5, v2, v3 offset:4
        s_mov_b64 exec, -1
    """
    pulled, pushed = run(body + save("v4", "v5"), zeros((2, 64))).arrays[0]
    assert list(pulled) == [0, 7, *range(103, 164), 100]
    assert list(pushed) == [163, 7, 0, *range(102, 163)]


@pytest.mark.parametrize(
    ("pattern", "sources"),
    [
        ("QUAD_PERM,3,3,0,1", LANES // 4 * 4 + np.tile([3, 3, 0, 1], 16)),
        ("SWAP,16", LANES ^ 16),
        ("REVERSE,8", LANES ^ 7),
        ("BROADCAST,8,3", LANES // 8 * 8 + 3),
        ("ROTATE,0,5", LANES // 32 * 32 + (LANES + 5) % 32),
        ("FFT,0", [lane & 32 | int(f"{lane & 31:05b}"[::-1], 2) for lane in range(64)]),
    ],
)
def test_swizzle_patterns(pattern, sources):
    out = run(f"ds_swizzle_b32 v3, v1 offset:swizzle({pattern})" + save("v3"), zeros()).out
    assert np.array_equal(out, sources)


def test_flat_addresses_choose_their_space_lane_by_lane():
    body = f"""
        s_mov_b64 s[16:17], src_shared_base
        s_mov_b64 s[18:19], src_private_base
        v_mov_b32 v3, 0
        v_lshl_add_u64 v[4:5], v[2:3], 0, s[10:11]
        s_mov_b64 exec, 0xffff
        v_lshl_add_u64 v[4:5], v[2:3], 0, s[16:17]
        s_mov_b64 exec, 0xff
        v_mov_b64 v[4:5], s[18:19]
        s_mov_b64 exec, -1
        v_add_u32 v6, 1, v1
        flat_store_dword v[4:5], v6 offset:4
        {WAIT}
        flat_load_dword v7, v[4:5] offset:4
        scratch_load_dword v8, off, off offset:4
        v_and_or_b32 v9, v2, 28, 32
        ds_read_b32 v9, v9 offset:4
    """
    result = run(build(body + save("v7", "v8", "v9"), lds=128, scratch=16), zeros((3, 64)), zeros(65))
    assert np.array_equal(result.out[0], LANES + 1)
    assert np.array_equal(result.out[1, :8], LANES[:8] + 1)
    assert np.array_equal(result.out[2], LANES % 8 + 9)
    assert np.array_equal(result.arrays[1][1:], np.where(LANES < 16, 0, LANES + 1))


def test_scratch_is_private_and_bounded():
    body = """
        s_mov_b32 s20, 8
        v_mov_b32 v3, 4
        scratch_store_dword v3, v1, s20
        scratch_load_dword v4, off, off offset:12
        scratch_load_dword v5, off, s20 offset:8
    """
    result = run(build(body + save("v4", "v5"), scratch=16), zeros((2, 64)))
    assert np.array_equal(result.arrays[0], [LANES, zeros()])
    assert (result.fault.space, result.fault.address, result.fault.writes) == ("scratch", 16, False)


def test_a_buffer_is_checked_dword_by_dword_and_counts_its_scalar_offset():
    body = f"""{descriptor(records=110)}
        s_mov_b32 s20, 8
        v_lshlrev_b32 v3, 4, v1
        buffer_load_dwordx4 v[4:7], v3, s[16:19], s20 offen offset:4
        {WAIT}
        {descriptor(records=40, base="s12")}
        buffer_store_dwordx4 v[4:7], v3, s[16:19], 0 offen
    """
    result = run(body + save("v4", "v5", "v6", "v7"), zeros((4, 64)), DATA, zeros(16))
    assert np.array_equal(result.out.T.ravel(), np.where(np.arange(256) < 24, DATA[3:259], 0))
    assert np.array_equal(result.arrays[2], np.where(np.arange(16) < 10, DATA[3:19], 0))


def test_a_buffer_that_claims_more_than_its_allocation_is_out_of_bounds():
    result = run(f"{descriptor(records=-1)}\nbuffer_load_dword v3, v2, s[16:19], 0 offen", zeros(), zeros(60))
    assert isinstance(result.fault, OutOfBounds)
    assert result.fault.address == result.buffers[1].address + 240


def test_structured_swizzled_and_per_lane_buffers():
    body = f"""
        {descriptor(records=10, stride=12)}
        buffer_load_dword v4, v1, s[16:19], 0 idxen offset:4
        {descriptor(records=0, stride=8, flags=1 << 23)}
        buffer_load_dword v5, off, s[16:19], 4
        {descriptor(records=0, stride=0x8000 | 16, flags=1 << 23 | 3 << 21)}
        buffer_load_dwordx2 v[6:7], off, s[16:19], 0 offset:4
    """
    out = run(body + save("v4", "v5", "v6", "v7"), zeros((4, 64)), DATA).out
    assert np.array_equal(out[0], np.where(LANES < 10, DATA[3 * LANES + 1], 0))
    assert np.array_equal(out[1:], [DATA[2 * LANES + 1], DATA[64 + LANES], DATA[128 + LANES]])


def test_formats_convert_both_ways():
    rgba = "format:[BUF_DATA_FORMAT_8_8_8_8,BUF_NUM_FORMAT_UNORM]"
    body = f"""{descriptor(records=256, flags=5 << 15 | 5 << 12 | 0o1045)}
        tbuffer_load_format_xyzw v[4:7], v2, s[16:19], 0 {rgba} offen
        buffer_load_format_xyzw v[8:11], v2, s[16:19], 0 offen
        tbuffer_load_format_d16_xy v12, v2, s[16:19], 0 {rgba} offen
        {WAIT}
        {descriptor(records=256, base="s12")}
        tbuffer_store_format_xyzw v[4:7], v2, s[16:19], 0 {rgba} offen
    """
    result = run(body + save(*(f"v{n}" for n in range(4, 13))), zeros((9, 64)), DATA, zeros())
    shades, shorts = BYTES[:256].reshape(64, 4) / np.float32(255), DATA[:64].view(np.int16).reshape(64, 2)
    assert np.array_equal(result.out[:4].view(np.float32).T, shades)
    assert np.array_equal(result.out[4:8].view(np.int32), [shorts[:, 1], shorts[:, 0], [0] * 64, [1] * 64])
    assert np.array_equal(result.out[8].view(np.float16).reshape(64, 2), shades[:, :2].astype(np.float16))
    assert np.array_equal(result.arrays[2], DATA[:64])


@pytest.mark.parametrize("hostile", [False, True])
def test_direct_loads_write_zeros_where_the_range_check_fails(hostile):
    body = f"""{FILL_LDS}{descriptor(records=100)}
        {WAIT}
        s_mov_b32 m0, 0
        buffer_load_dword v2, s[16:19], 0 offen offset:4 lds
        s_mov_b32 m0, 1024
        global_load_lds_dwordx4 v3, s[10:11]
        {WAIT}
        ds_read_b32 v4, v2 offset:4
        ds_read_b32 v5, v3 offset:1036
    """
    code = build(body + save("v4", "v5"), lds=2048)
    out = run(code, zeros((2, 64)), DATA, schedule=Schedule(hostile=hostile)).out
    assert np.array_equal(out, [np.where(LANES < 24, DATA[1:65], 0), DATA[4 * LANES + 3]])


def test_scalar_memory():
    body = f"""{descriptor(records=12)}
        s_mov_b32 s20, 8
        s_load_dwordx2 s[22:23], s[10:11], s20 offset:4
        s_buffer_load_dwordx4 s[24:27], s[16:19], 4
        {WAIT}
        s_store_dwordx2 s[22:23], s[8:9], 0
        s_store_dwordx4 s[24:27], s[8:9], 8
        s_atomic_add s20, s[8:9], 0 glc
        {WAIT}
        s_store_dword s20, s[8:9], 24
        s_buffer_store_dword s20, s[16:19], 12
        s_dcache_wb
    """
    result = run(body, zeros(7), DATA)
    assert list(result.out) == [DATA[3] + 8, DATA[4], DATA[1], DATA[2], 0, 0, DATA[3]]
    assert np.array_equal(result.arrays[1], DATA)


def test_an_aligned_scalar_load_may_be_wider_than_what_is_left():
    assert not run("s_load_dwordx4 s[16:19], s[8:9], 0", zeros(3)).execution.faults
    assert isinstance(run("s_load_dwordx4 s[16:19], s[8:9], 4", zeros(3)).fault, OutOfBounds)


def test_a_run_goes_on_past_lanes_that_are_out_of_bounds():
    result = run("global_store_dword v2, v1, s[8:9]", zeros(60), groups=3)
    assert result.execution.finished
    assert np.array_equal(result.arrays[0], LANES[:60])
    fault = result.fault
    assert (fault.allocation, fault.size, fault.writes, fault.count) == (result.buffers[0], 4, True, 3)


def test_code_is_read_only():
    result = run("s_getpc_b64 s[16:17]\nglobal_store_dword v2, v1, s[16:17]", zeros())
    assert result.fault.read_only


def test_lds_beyond_the_launch_reads_zero():
    code = build("ds_write_b32 v2, v1\nds_read_b32 v3, v2" + save("v3"), lds=100)
    result = run(code, zeros(), dynamic_lds=28)
    assert np.array_equal(result.arrays[0], np.where(LANES < 32, LANES, 0))
    assert [(type(each), each.offset, each.limit) for each in result.execution.faults] == [
        (LdsOutOfRange, 128, 128)
    ] * 2
