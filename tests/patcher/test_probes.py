"""The probe ABI: what a probe is given, and what it is held to."""

import struct
from itertools import product

import numpy as np
import pytest

from cdna.asmkernel import AsmKernel
from patcher import abi
from patcher.manifest import Change, read_manifest
from patcher.probes import DELETE, Clobber, Hook, Instrumentation, Probe, ProbeError, sgprs, vgprs
from patcher.rewrite import rewrite
from tests.patcher.harness import (
    OUTPUT_BYTES,
    SOURCES,
    STORE_V1,
    arm,
    assert_same_output,
    device,
    dispatch,
    map_of,
    patched,
    run,
    words,
)
from tests.patcher.instrumenters import Given

PLAIN = AsmKernel("v_add_u32 v1, 9, v0" + STORE_V1, args=("ptr",))


def at_each(mnemonic, make, **more):
    """An instrumenter with the hook that `make` gives for each such instruction."""
    return Given(
        lambda graph: Instrumentation(
            {address: make(each) for address, each in graph if each.mnemonic == mnemonic}, **more
        )
    )


def appending(*sources):
    """A probe that appends scalars to the buffer, behind a count of bytes."""
    lines = ["s_mov_b64 exec, 1", "v_mov_b32 {at}, 0", f"v_mov_b32 {{value}}, {4 * len(sources)}"]
    lines += ["global_atomic_add {at}, {at}, {value}, {buffer} sc0", "s_waitcnt vmcnt(0)"]
    for index, source in enumerate(sources, 1):
        lines += [
            f"v_mov_b32 {{value}}, {{{source}}}",
            f"global_store_dword {{at}}, {{value}}, {{buffer}} offset:{4 * index}",
        ]
    text = "\n".join(["s_cmp_eq_u64 {buffer}, 0", "s_cbranch_scc1 done", *lines, "done:"])
    return Probe(text, {"at": vgprs(), "value": vgprs()}, Clobber.EXEC | Clobber.SCC)


def appended(buffer, width):
    return sorted(map(tuple, buffer[1 : 1 + buffer[0] // 4].reshape(-1, width).tolist()))


def test_the_entry_probe_knows_its_wave_even_in_a_partial_workgroup():
    entry = appending("workgroup_x", "workgroup_y", "workgroup_z", "workgroup_size", "wave")
    ids = {"system_sgpr_workgroup_id_y": 0, "system_sgpr_workgroup_id_z": 0, "system_vgpr_workitem_id": 0}
    code = AsmKernel("", args=("ptr",), directives=ids).build()
    grid, block = (30, 9, 7), (20, 5, 4)
    _, logged = run(patched(code, Given(lambda _: Instrumentation({}, entry=entry))), grid=grid, block=block)
    expected = []
    for group in product((0, 1), repeat=3):
        size = int(np.prod([min(b, g - b * i) for g, b, i in zip(grid, block, group, strict=True)]))
        expected += [(*group, size, wave) for wave in range(-(-size // 64))]
    assert appended(logged, 5) == expected


def test_each_dispatch_claims_a_slot_of_its_own():
    entry = appending("dispatch_ptr[0]", "dispatch_ptr[1]", "dispatch_id[0]")
    copy = patched(PLAIN.build(), Given(lambda _: Instrumentation({}, entry=entry)))
    module, out = device().load(copy), device().allocate(OUTPUT_BYTES)
    dispatch(module, out)
    buffers = arm(module, 2)
    for waves in (3, 2, 4):
        dispatch(module, out, grid=(64 * waves, 1, 1), block=(64, 1, 1))
    claims = abi.read_claims(device().read(module.variable(abi.TABLE_SYMBOL).address, abi.TABLE_SIZE))
    assert claims.missed == 4
    for key, buffer, waves in zip(claims.keys, buffers, (3, 2), strict=True):
        records = appended(words(buffer), 3)
        assert [abi.dispatch_key(high << 32 | low, number) for low, high, number in records] == [key] * waves


@pytest.mark.parametrize(
    ("directives", "sources"),
    [
        ({"user_sgpr_kernarg_preload_length": 14}, range(2, 19)),
        ({"user_sgpr_kernarg_preload_length": 5, "user_sgpr_kernarg_preload_offset": 3}, range(2, 10)),
        ({"user_sgpr_count": 13, "system_sgpr_workgroup_id_x": 0, "system_vgpr_workitem_id": 1}, (13, 14)),
        (
            {"system_sgpr_workgroup_id_y": 0, "system_sgpr_workgroup_info": 1, "system_vgpr_workitem_id": 0},
            (2, 3),
        ),
    ],
)
def test_the_kernel_starts_with_its_own_entry_registers(directives, sources):
    skipped = "s_trap 2\n.p2align 8\n" * ("user_sgpr_kernarg_preload_length" in directives)
    mix = "".join(f"v_mad_u32_u24 v1, v1, 7, s{n}\n" for n in sources if n != 2 or not skipped)
    store = """
        v_and_b32 v2, 0xffff, v1
        v_and_b32 v2, 0xfff, v2
        v_lshlrev_b32 v2, 2, v2
        s_load_dwordx2 s[20:21], s[0:1], 0
        s_waitcnt lgkmcnt(0)
        global_atomic_add v2, v0, s[20:21]
    """
    mix = (
        mix.replace("7, s3\n", "7, 0\n") if len(sources) > 10 else mix
    )  # s2 and s3 have the buffer's address
    code = AsmKernel(
        f"{skipped}v_mov_b32 v1, v0\n{mix}{store}", args=("ptr", 64), directives=directives
    ).build()
    launch = {"grid": (16, 8, 8), "block": (8, 4, 4), "arguments": bytes(range(64))}
    assert_same_output(code, patched(code), **launch)


@pytest.mark.parametrize("force", SOURCES)
def test_a_guard_decides_whether_the_probe_behind_it_runs(force):
    guard = Probe("s_add_u32 {n}, {n}, 1\ns_bitcmp0_b32 {n}, 0\ns_cbranch_scc1 skip", clobbers=Clobber.SCC)
    hook = Hook(appending("n"), guard=guard)
    loop = """
        s_mov_b32 s8, 0
        again:
        s_add_u32 s8, s8, 1
        s_cmp_lt_u32 s8, 6
        v_mov_b32 v1, s8
        s_cbranch_scc1 again
    """
    code = AsmKernel(loop + STORE_V1, args=("ptr",)).build()
    more = {"state": {"n": sgprs()}, "entry": Probe("s_mov_b32 {n}, 0")}
    out, logged = run(patched(code, at_each("v_mov_b32", lambda _: hook, **more), force))
    assert out[0] == 6
    assert appended(logged, 1) == [(1,), (3,), (5,)]


def test_a_probe_can_ask_whether_vskip_is_on_and_where_it_is():
    hook = Hook(appending("skipped", "site"))
    body = "v_mov_b32 v1, 1\ns_setvskip 1, 0\nv_mov_b32 v1, 2\ns_setvskip 0, 0"
    code = AsmKernel(body + STORE_V1, args=("ptr",)).build()
    out, logged = run(patched(code, at_each("v_mov_b32", lambda _: hook)))
    assert out[0] == 1
    assert appended(logged, 2) == [(0, code.kernels[0].entry), (1, code.kernels[0].entry + 8)]


@pytest.mark.parametrize("force", SOURCES)
def test_a_replacement_makes_a_mutant_that_can_be_patched_again(force):
    text = "v_add_u32 {t}, 4, {address}\nglobal_store_dword {t}, v1, s[6:7]"

    def make(store):
        return Hook(instead=Probe(text, {"t": vgprs()}), operands={"address": store["vaddr"]})

    mutant = patched(PLAIN.build(), at_each("global_store_dword", make), force)
    assert read_manifest(mutant.data).mutant
    assert list(map_of(mutant).changes.values()) == [Change.REPLACED]
    np.testing.assert_array_equal(run(mutant)[0][:65], [0, *range(9, 73)])
    watched = patched(mutant)
    assert read_manifest(watched.data).restore(watched.data) == mutant.data
    assert_same_output(mutant, watched)


def test_a_deleted_instruction_does_not_run():
    code = AsmKernel("v_mov_b32 v1, 3\nv_add_u32 v1, 9, v1" + STORE_V1, args=("ptr", "i32")).build()
    mutant = patched(code, at_each("v_add_u32", lambda _: Hook(instead=DELETE)))
    assert list(map_of(mutant).changes.values()) == [Change.DELETED]
    assert run(mutant, arguments=struct.pack("<I", 0))[0][0] == 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("s_add_u32 {s}, {s}, 1", "writes scc"),
        ("v_cmp_eq_u32 vcc, 0, {v}", "writes vcc"),
        ("v_mov_b32 {address}, 0", "writes a register"),
        ("v_mov_b32 {v}, v7", "only the patcher picks"),
        ("v_mov_b32 {v}, {other}", "nothing declares"),
        ("v_mov_b32 {v[1]}, 0", "outside a tuple"),
        ("s_load_dword {s}, {buffer}, 0", "waited for"),
        ("scratch_store_dword off, {v}, off", "uses scratch"),
        ("s_branch nowhere", "not defined"),
        ("s_endpgm", "leaves its probe"),
        ("v_frobnicate {v}", "does not assemble"),
    ],
)
def test_a_probe_that_breaks_the_abi_is_told_how(text, complaint):
    def make(store):
        return Hook(Probe(text, {"s": sgprs(), "v": vgprs()}), operands={"address": store["vaddr"]})

    with pytest.raises(ProbeError, match=complaint):
        rewrite(PLAIN.build(), at_each("global_store_dword", make))


def test_a_hook_between_instructions_is_an_error():
    stray = Given(lambda graph: Instrumentation({graph.kernel.entry + 2: Hook(DELETE)}))
    with pytest.raises(ProbeError, match="reaches no instruction"):
        rewrite(PLAIN.build(), stray)
