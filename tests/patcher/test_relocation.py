"""Copied code goes where the original went, and the file around it stays sound."""

import io
import struct
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable, GNUHashTable

from cdna.asmkernel import AsmKernel, build_kernels, kernels_source
from cdna.codeobject import CodeObject, elf
from cdna.toolchain import assemble, compile_hip
from patcher import abi, parallel
from patcher.manifest import SECTION, Change, ManifestError, read_manifest
from patcher.rewrite import RewriteOptions, rewrite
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
from tests.patcher.instrumenters import Trasher

PLAIN = AsmKernel("v_add_u32 v1, 9, v0" + STORE_V1, args=("ptr",))

POINTERS = """
#define DEVICE __attribute__((device))
#define KERNEL extern "C" __attribute__((global)) void
typedef int (*Step)(int *, int);
DEVICE __attribute__((noinline)) int twice(int *out, int x) { out[64 + x] += 1; return 2 * x; }
DEVICE __attribute__((noinline)) int square(int *out, int x) { out[128 + x] += 2; return x * x; }
DEVICE Step table[2] = {twice, square};
DEVICE Step chosen;
KERNEL kernel(int *out) {
  int x = __builtin_amdgcn_workitem_id_x();
  out[x] = table[x & 1](out, x) + twice(out, x) + 1000 * (table[0] == twice);
}
KERNEL choose(int *out) { chosen = square; out[200] = twice(out, 0); }
KERNEL use(int *out) { int x = __builtin_amdgcn_workitem_id_x(); out[x] = chosen(out, x); }
"""


def test_branches_that_outgrow_16_bits_hop_through_islands():
    sites = ".rept 900\nds_add_u32 v3, v0\n.endr"
    body = f"""
        v_mov_b32 v3, 0
        ds_write_b32 v3, v3
        s_mov_b32 s8, 3
        again:
        s_cmp_eq_u32 s8, 2
        s_cbranch_scc1 past
        {sites}
        s_call_b64 s[10:11], helper
        {sites}
        {sites}
        past:
        s_sub_u32 s8, s8, 1
        s_cmp_lg_u32 s8, 0
        s_cbranch_scc1 again
        ds_read_b32 v1, v3
    """
    helper = "helper:\nds_add_u32 v3, v0\ns_setpc_b64 s[10:11]"
    code = AsmKernel(body + STORE_V1, args=("ptr",), lds=4, after=helper).build()
    copy = patched(code)
    assert map_of(copy).end - map_of(copy).entry > 1 << 18
    assert map_of(copy).islands
    assert assert_same_output(code, copy) == 2 * 2701 + 4


@pytest.mark.parametrize("condition", ["s_cmp_eq_u32 0, 0", "s_cmp_eq_u32 0, 1"])
def test_the_pc_keeps_its_original_value_and_scc_survives(condition):
    body = f"""
        {condition}
        s_getpc_b64 s[8:9]
        here:
        s_cselect_b32 s10, 4, 0
        s_load_dword s8, s[8:9], s10 offset:0x100
        s_waitcnt lgkmcnt(0)
        v_mov_b32 v1, s8
    """
    code = AsmKernel(body + STORE_V1, args=("ptr",), after=".org here + 0x100\n.long 111, 222").build()
    assert_same_output(code, patched(code))


@pytest.mark.parametrize("force", SOURCES)
def test_a_jump_table_is_translated(force):
    body = """
        s_load_dword s10, s[0:1], 8
        s_waitcnt lgkmcnt(0)
        s_and_b32 s10, s10, 1
        s_lshl_b32 s10, s10, 2
        s_add_u32 s10, s10, 12
        s_getpc_b64 s[8:9]
        s_add_u32 s8, s8, s10
        s_addc_u32 s9, s9, 0
        s_setpc_b64 s[8:9]
        s_branch first
        s_branch second
        first:
        v_mov_b32 v1, 5
        s_branch done
        second:
        v_mov_b32 v1, 6
        done:
    """
    code = AsmKernel(body + STORE_V1, args=("ptr", "i32")).build()
    copy = patched(code, force=force)
    assert Change.CHAIN in map_of(copy).changes.values()
    for index in (0, 1):
        assert_same_output(code, copy, arguments=struct.pack("<I", index))


@pytest.mark.parametrize("force", SOURCES)
def test_calls_through_pointers_reach_the_copies(force):
    code = compile_hip(POINTERS)
    assert code.relocations
    copy = patched(code, force=force, kernels=["kernel"])
    assert set(map_of(copy).changes.values()) >= {Change.CHAIN, Change.DIRECT}
    assert_same_output(code, copy)


@pytest.mark.parametrize("chosen", [["choose"], ["use"], ["choose", "use"]])
def test_a_pointer_to_a_shared_function_passes_between_patched_and_unpatched_kernels(chosen):
    code = compile_hip(POINTERS)
    copy = patched(code, kernels=chosen)
    for kernel in code.kernels:
        assert (copy.kernel(kernel.name).descriptor == kernel.descriptor) == (kernel.name not in chosen)
    module, out = device().load(copy), device().allocate(OUTPUT_BYTES)
    arm(module, 2)
    dispatch(module, out, kernel="choose", grid=(1, 1, 1))
    dispatch(module, out, kernel="use")
    np.testing.assert_array_equal(words(out)[:64], np.arange(64) ** 2)


def test_a_relocation_inside_an_instruction_is_applied_to_its_copy():
    body = "s_mov_b32 s8, 1000\ns_mov_b32 s9, 1000\ns_load_dword s8, s[8:9], 0\n"
    body += "s_waitcnt lgkmcnt(0)\nv_mov_b32 v1, s8"
    after = ".data\n.globl datum\n.type datum,@object\ndatum: .quad 1234, datum, datum\n.size datum, 24"
    linked = AsmKernel(body + STORE_V1, args=("ptr",), after=after).build()
    # The loader applies these two kinds to literals, but lld makes neither.
    data, entry = bytearray(linked.data), linked.kernels[0].entry
    wanted = ((entry + 4, elf.R_AMDGPU_ABS32_LO), (entry + 12, elf.R_AMDGPU_ABS32_HI))
    for relocation, (address, kind) in zip(linked.relocations, wanted, strict=True):
        struct.pack_into("<QI", data, relocation.offset, address, kind)
    code = CodeObject(bytes(data))
    copy = patched(code)
    moved = [(map_of(copy).place_of(address - 4) + 4, kind) for address, kind in wanted]
    assert [(each.address, each.type) for each in copy.relocations] == [*wanted, *moved]
    assert {each.symbol.name for each in copy.relocations} == {"datum"}


def test_kernels_that_share_an_entry_or_have_no_size_or_no_code():
    first = replace(PLAIN, body="", name="first", end=False)
    source = kernels_source([first, PLAIN, replace(first, name="last")])
    code = assemble("\n".join(line for line in source.splitlines() if not line.startswith(".size")))
    assert code.kernel("first").entry == code.kernel("kernel").entry
    copy = patched(code, kernels=["first", "kernel"])
    for name in ("first", "kernel"):
        assert copy.kernel(name).entry % 256 == 0
        assert_same_output(code, copy, kernel=name)
    assert copy.kernel("first").entry != copy.kernel("kernel").entry
    assert rewrite(code, Trasher(), ["last"]).data is None


def test_without_fail_closed_a_kernel_that_cannot_be_followed_stays_as_it_was():
    lost = AsmKernel(
        "s_load_dwordx2 s[4:5], s[0:1], 0\ns_waitcnt lgkmcnt(0)\ns_setpc_b64 s[4:5]", "lost", ("ptr",)
    )
    code = build_kernels([lost, PLAIN])
    answer = rewrite(code, Trasher())
    assert [(each.patched, bool(each.refusal)) for each in answer.kernels] == [(0, True), (2, False)]
    assert CodeObject(answer.data).kernel("lost").entry == code.kernel("lost").entry
    for refusal in (
        rewrite(code, Trasher(), (), RewriteOptions(fail_closed=True)),
        rewrite(code, Trasher(), ["lost"]),
    ):
        assert (refusal.cause, refusal.kernel) == ("unknown-jump", "lost")
        assert refusal.address == code.kernel("lost").entry + 12
        assert "lost" in refusal.reason


def test_the_manifest_leads_back_to_the_original():
    code = compile_hip(POINTERS)
    copy = patched(code)
    manifest = read_manifest(copy.data)
    assert (manifest.input_hash, manifest.engine, manifest.abi_version) == (
        code.sha256,
        "trasher",
        abi.VERSION,
    )
    assert manifest.restore(copy.data) == code.data
    kernel = manifest.kernel("choose")
    for original, start, place in zip(kernel.originals, kernel.starts, kernel.places, strict=True):
        assert manifest.original_of(start) == manifest.original_of(place) == original
        assert original in kernel.changes or copy.read(place + 2, 2) == code.read(original + 2, 2)
    assert read_manifest(code.data) is None


@pytest.mark.parametrize(("offset", "message"), [(8, "version"), (0, "damaged"), (40, "damaged")])
def test_a_manifest_that_cannot_be_read_says_so(offset, message):
    copy = patched(PLAIN.build())
    data = bytearray(copy.data)
    data[copy.section(SECTION).offset + offset] ^= 0x40
    with pytest.raises(ManifestError, match=message):
        read_manifest(bytes(data))


def test_a_patched_object_is_not_patched_again():
    assert rewrite(patched(PLAIN.build()), Trasher()).cause == "already-patched"


@pytest.mark.parametrize("processes", [0, 1, 2, 3, 4])
def test_the_bytes_do_not_depend_on_the_number_of_processes(processes):
    code = compile_hip(POINTERS)
    steps = []
    answer, problems = parallel.patch(
        code, Trasher(), (), RewriteOptions(), lambda *step: steps.append(step), processes=processes
    )
    assert (replace(answer, data=answer.data[:]), problems) == (rewrite(code, Trasher()), [])
    assert {("patching", 3, 3), ("validating", 3, 3)} <= set(steps)


@pytest.mark.parametrize("more", [0, 1, 30])
def test_another_reader_finds_every_symbol_through_both_hash_tables(more):
    code = compile_hip(POINTERS + "".join(f"KERNEL k{n}() {{}}" for n in range(more)))
    copy = patched(code)
    assert [(each.address, each.symbol and each.symbol.name) for each in copy.relocations] == [
        (each.address, each.symbol and each.symbol.name) for each in code.relocations
    ]
    file = ELFFile(io.BytesIO(copy.data))
    symbols = file.get_section_by_name(".dynsym")
    loads = [each["p_vaddr"] for each in file.iter_segments("PT_LOAD")]
    assert loads == sorted(loads)
    tables = (
        ELFHashTable(file, file.get_section_by_name(".hash")["sh_offset"], None, symbols),
        GNUHashTable(file, file.get_section_by_name(".gnu.hash")["sh_offset"], symbols),
    )
    for table in tables:
        for name in (abi.TABLE_SYMBOL, *(each.name for each in code.symbols if each.dynamic)):
            assert table.get_symbol(name)["st_value"] == copy.symbol(name).address
    assert copy.symbol("use").address == copy.kernel("use").entry


def test_an_object_without_its_static_symbols_is_patched():
    code = compile_hip(POINTERS)
    data = bytearray(code.data)
    row = code.header.e_shoff + code.section(".symtab").index * elf.SECTION.size
    data[row : row + elf.SECTION.size] = bytes(elf.SECTION.size)
    stripped = CodeObject(bytes(data))
    assert_same_output(stripped, patched(stripped, kernels=["kernel"]))


def test_gfx942_is_patched_too():
    code = PLAIN.build("gfx942")
    np.testing.assert_array_equal(run(patched(code))[0][:64], np.arange(64) + 9)


@pytest.mark.parametrize(("name", "offset"), [(".hash", 8), (".gnu.hash", 24)])
def test_a_hash_table_that_leads_nowhere_is_refused(name, offset):
    code = PLAIN.build()
    data = bytearray(code.data)
    struct.pack_into("<I", data, code.section(name).offset + offset, 0xFFFFFFFF)
    assert rewrite(CodeObject(bytes(data)), Trasher()).cause == "hash-table"
