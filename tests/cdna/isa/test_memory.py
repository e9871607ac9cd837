"""The description of memory instructions."""

import pytest

from cdna.isa import GFX950, TARGETS, Unit, Wait, access_of, assemble, decode, wait_of
from cdna.isa.memory import AddressMode, Atomic, Half, MemoryOperation, Piece, Queue, Scope, queue_of
from cdna.isa.registers import VGPR0 as V
from tests.cdna.isa.samples import random_encodings

CASES = {
    "ds_read2st64_b64 v[4:7], v0 offset0:1 offset1:3": {
        "width": 8,
        "pieces": (Piece(512, None, V + 4), Piece(1536, None, V + 6)),
    },
    "ds_write2_b32 v0, v1, v9 offset1:2": {"pieces": (Piece(0, V + 1, None), Piece(8, V + 9, None))},
    "ds_read_b96_tr_b6 v[0:2], v4 offset:8": {"width": 12, "transposed_bits": 6, "offset": 8},
    "ds_read_i8_d16_hi v0, v1": {"width": 1, "signed": True, "half": Half.HIGH},
    "ds_cmpst_rtn_b32 v0, v1, v2, v3": {"compared": V + 2, "stored": V + 3, "returns": True},
    "ds_pk_add_bf16 v0, v1": {"atomic": Atomic.ADD, "element": "pk_bf16", "width": 4},
    "ds_write_addtid_b32 v1": {"mode": AddressMode.DS_LANE, "operation": MemoryOperation.STORE},
    "ds_bpermute_b32 v0, v1, v2": {"operation": MemoryOperation.COUNTED, "queue": Queue.DS, "returns": True},
    "global_atomic_cmpswap_x2 v0, v[4:7], s[0:1] sc1": {"compared": V + 6, "stored": V + 4, "system": True},
    "flat_atomic_smin v0, v[2:3], v4 sc0": {"element": "i32", "scope": Scope.NONE, "queue": Queue.FLAT},
    "global_store_short v[0:1], v2, off offset:-2 sc0 sc1": {"offset": -2, "scope": Scope.SC0 | Scope.SC1},
    "global_load_lds_dwordx3 v[0:1], off": {"to_lds": True, "lds_stride": 16, "lds_width": 12},
    "buffer_load_ushort v0, s[0:3], 0 offen lds": {"width": 2, "lds_width": 4, "returns": False},
    "buffer_wbl2 sc1": {"operation": MemoryOperation.WRITE_BACK, "scope": Scope.SC1, "queue": Queue.VECTOR},
    "s_buffer_load_dwordx16 s[0:15], s[16:19], 4 glc": {
        "mode": AddressMode.SCALAR_BUFFER,
        "width": 64,
        "scope": Scope.SC1,
    },
    "s_memtime s[0:1]": {"operation": MemoryOperation.COUNTED, "queue": Queue.SCALAR},
}


@pytest.mark.parametrize("line", CASES)
def test_an_access_is_described(line):
    access = access_of(assemble(GFX950, line))
    assert {name: getattr(access, name) for name in CASES[line]} == CASES[line]


@pytest.mark.parametrize("target", TARGETS.values(), ids=str)
def test_every_memory_instruction_is_described_to_fit_its_registers(target):
    unmodelled = set()
    for instruction in (decode(target, code) for code in random_encodings(target, each=1)):
        access = access_of(instruction)
        assert queue_of(instruction) == (access and access.queue)
        if instruction.unit in (Unit.SMEM, Unit.LDS, Unit.VMEM) and not instruction.modifier("gds"):
            assert access.returns == bool(instruction.writes)
            if access.operation is MemoryOperation.UNMODELLED:
                unmodelled.add(instruction.mnemonic)
            elif access.touches_memory and access.returns:
                assert instruction.writes.bit_count() == len(access.pieces) * -(-access.width // 4), (
                    instruction
                )
    assert unmodelled <= {"s_dcache_discard", "s_dcache_discard_x2"}


def test_a_flat_access_ignores_the_top_bit_of_its_offset():
    word = int.from_bytes(assemble(GFX950, "flat_load_dword v0, v[2:3] offset:8").raw, "little")
    assert access_of(decode(GFX950, (word | 1 << 12).to_bytes(8, "little"))).offset == 8


def test_the_fields_of_a_wait():
    assert wait_of(assemble(GFX950, "s_waitcnt vmcnt(35)")) == Wait(vmcnt=35, lgkmcnt=15, expcnt=7)
    assert wait_of(assemble(GFX950, "s_barrier")) is None
