"""Seeded loops of loads and stores, faulty ones too, and what the emulator and the model make of them."""

import random

from cdna.device import Schedule
from cdna.emulator import Emulator
from engines.ordering import DispatchInfo, OrderingModel
from tests.cdna.emulator.harness import WAIT, build, descriptor, random_words, run

LDS_BYTES, BUFFER_DWORDS = 10240, 4096

# The bytes of a lane, and the instruction. v4 holds offsets, v[6:7] addresses, and v[8:11] data.
COMMON = [
    (2, "ds_write_b16_d16_hi v4, v8 offset:2"),
    (4, "ds_read2_b32 v[8:9], v4 offset1:16"),
    (16, "buffer_load_dwordx4 v4, s[16:19], 0 offen lds"),
    (4, "global_store_dword v[6:7], v9, off"),
]
EVERY = [
    *COMMON,
    (1, "ds_read_i8 v8, v4"),
    (2, "ds_read_u16_d16_hi v9, v4"),
    (4, "ds_read_b32 v8, v4 offset:4"),
    (8, "ds_read_b64 v[10:11], v4"),
    (8, "ds_read_b64_tr_b16 v[8:9], v4"),
    (12, "ds_read_b96 v[8:10], v4"),
    (16, "ds_read_b128 v[8:11], v4"),
    (8, "ds_read2_b64 v[8:11], v4 offset0:3"),
    (1, "ds_write_b8 v4, v8"),
    (4, "ds_write_b32 v4, v9"),
    (8, "ds_write_b64 v4, v[10:11]"),
    (16, "ds_write_b128 v4, v[8:11]"),
    (4, "ds_write2st64_b32 v4, v8, v9 offset1:4"),
    (4, "ds_add_u32 v4, v8"),
    (2, "global_load_sshort v8, v4, s[10:11] offset:-2"),
    (4, "global_load_dword v8, v[6:7], off offset:8"),
    (16, "global_load_dwordx4 v[8:11], v4, s[10:11]"),
    (4, "global_load_lds_dword v4, s[10:11]"),
    (16, "global_store_dwordx4 v4, v[8:11], s[8:9]"),
    (8, "flat_load_dwordx2 v[8:9], v[6:7]"),
    (8, "buffer_load_dwordx2 v[10:11], v4, s[16:19], 64 offen offset:8"),
    (2, "buffer_store_short v8, v4, s[16:19], 0 offen"),
]


def _access(rng, instructions):
    width, instruction = rng.choice(instructions)
    lanes = rng.choice(["-1"] * 5 + ["0", "0xff0f", "1"])
    stride = rng.choice([width, width, width, 2 * width, 0, 36])
    skew = rng.choice([0, 0, 0, 1024, 1, LDS_BYTES - 512, 4 * BUFFER_DWORDS - 16])
    return f"""
        v_and_b32 v4, {rng.choice([255, 255, 63, 15, 0xF0])}, v1
        v_xor_b32 v4, {rng.choice([0, 0, 4, 5, 48])}, v4
        v_mul_u32_u24 v4, {stride}, v4
        v_add_u32 v4, {skew}, v4
        v_mad_u32_u24 v4, s20, {rng.choice([0, 0, 16])}, v4
        v_mov_b32 v7, s9
        v_add_co_u32 v6, vcc, s8, v4
        v_addc_co_u32 v7, vcc, 0, v7, vcc
        s_mov_b32 m0, {rng.choice([0, 1024, LDS_BYTES - 512])}
        s_mov_b64 exec, {lanes}
        {instruction}
        s_mov_b64 exec, -1
        {rng.choice([WAIT] * 4 + ["s_waitcnt lgkmcnt(1)", ""])}
        {rng.choice(["s_barrier", ""])}
        v_xor_b32 v12, v8, v12
        v_add_u32 v9, v1, v9
    """


def program(seed, instructions):
    rng = random.Random(seed)
    start = "".join(f"v_mul_u32_u24 v{row}, {row}, v1\n" for row in range(8, 13))
    fill = "".join(f"ds_write_b32 v2, v1 offset:{at}\n" for at in range(0, LDS_BYTES, 512)) * (seed % 2)
    body = "".join(_access(rng, instructions) for _ in range(rng.randrange(1, 6)))
    text = f"""
        {descriptor(4 * BUFFER_DWORDS - 256)}{start}{fill}{WAIT}
        s_barrier
        s_mov_b32 s20, 3
    again:{body}
        s_sub_u32 s20, s20, 1
        s_cbranch_scc0 again
        {WAIT}
        global_store_dword v2, v12, s[12:13]
    """
    return build(text, lds=LDS_BYTES)


def outcomes(seed, instructions):
    """Of the general steps and of the hot ones, with the same addresses."""
    code, device = program(seed, instructions), _SameAddresses()
    info = DispatchInfo(
        workgroups=3, lds_bytes=LDS_BYTES, site_limit=code.image_size, global_flags=False, lds_flags=False
    )
    for device.hot_after in (None, 0):
        arrays = [random_words(BUFFER_DWORDS, each) for each in range(3)]
        model, schedule = OrderingModel(info), Schedule(seed=seed, hostile=seed % 3 == 0)
        options = {"schedule": schedule, "device": device, "observer": model.sink, "footprint": True}
        result = run(code, *arrays, groups=3, block=128, **options)
        yield result.execution, model.finish(), [each.tobytes() for each in result.arrays]


class _SameAddresses(Emulator):
    def __init__(self):
        super().__init__()
        self._named = {}

    def allocate(self, size, name="", **options):
        if name not in self._named:
            self._named[name] = super().allocate(size, name, **options)
        return self._named[name]
