"""Each test plants one fault in a valid patched object, and only one check may find it."""

import random
import struct
from dataclasses import dataclass, replace

import msgspec
import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject, elf
from cdna.flow import Program
from cdna.isa import GFX950, assemble_lines
from patcher import manifest
from patcher.probes import DELETE, Hook, Instrumentation, Probe, sgprs, vgprs
from patcher.rewrite import RewriteOptions, rewrite
from patcher.validate import ValidationCheck, validate

# Before its store, v0, v1, v3, s[4:5], s8, VCC, SCC and M0 are live, and a load has yet to fill v2 and v4.
MAIN = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_mov_b32 m0, s2
    s_mov_b32 s8, s3
    v_mov_b32 v1, s2
    v_mov_b32 v3, 3
    v_cmp_eq_u32 vcc, 0, v0
    s_cmp_eq_u32 s2, 0
    s_waitcnt lgkmcnt(0)
    global_load_dword v2, v0, s[4:5]
    global_load_dword v4, v0, s[4:5]
    s_nop 4
    global_store_dword v0, v1, s[4:5]
    s_waitcnt vmcnt(1)
    s_cbranch_scc1 1f
    v_cndmask_b32 v1, v2, v3, vcc
    1: s_add_u32 s8, s8, m0
    v_readlane_b32 s9, v3, 63
    s_getpc_b64 s[10:11]
    s_add_u32 s10, s10, helper@rel32@lo+4
    s_addc_u32 s11, s11, helper@rel32@hi+12
    s_swappc_b64 s[12:13], s[10:11]
"""
STORE = "global_store_dword v0, v1, s[4:5]"
KERNELS = [
    AsmKernel(
        MAIN,
        name="main",
        args=("ptr",),
        agprs=8,
        scratch=16,
        directives={"system_vgpr_workitem_id": 0},
        after='helper: s_setpc_b64 s[12:13]\n.data\n.quad helper\n.rodata\n.ascii "DATA"',
    ),
    AsmKernel(
        "s_setvskip s2, 0\nglobal_store_dword v0, v0, s[0:1]\ns_setvskip 0, 0\n"
        "s_set_gpr_idx_on s2, gpr_idx(SRC0)\nds_write_b32 v0, v0\ns_set_gpr_idx_off",
        name="modes",
        agprs=8,
    ),
    AsmKernel("v_mfma_f32_4x4x1_16b_f32 v[4:7], v0, v0, 0\nglobal_store_dword v0, v0, s[0:1]", name="matrix"),
    AsmKernel("v_mov_b32 v1, 0\ns_barrier\nv_readfirstlane_b32 s4, v1", name="other"),
]
ROOM = 24
BEFORE, AFTER = ("s_sleep 1\n" * ROOM, "s_sleep 2\n" * ROOM)


@dataclass(frozen=True)
class Hooking:
    hook: Hook
    mnemonics: tuple[str, ...] = ("global_store_dword", "ds_write_b32")
    entry: Probe | None = None
    name = "test"
    trace_version = 1

    def instrument(self, code, program, graph):
        hooks = {address: self.hook for address, each in graph if each.mnemonic in self.mnemonics}
        return (
            Instrumentation(hooks, {"state": sgprs(2)} if self.entry else {}, self.entry) if hooks else None
        )


@pytest.fixture(scope="module")
def original():
    return build_kernels(KERNELS)


@pytest.fixture(scope="module")
def roomy(original):
    """Patched with probes that do nothing, and that the tests overwrite."""
    hooking = Hooking(Hook(Probe(BEFORE), Probe(AFTER)), entry=Probe("s_mov_b64 {state}, {buffer}"))
    return rewrite(original, hooking).data


@pytest.fixture(scope="module")
def spilling(original):
    hook = Hook(Probe("v_mov_b32 {v}, 0\ns_mov_b32 {s}, 0", {"v": vgprs(1), "s": sgprs(1)}))
    return rewrite(
        original, Hooking(hook), ["main"], RewriteOptions(force=manifest.RegisterSource.SCRATCH)
    ).data


def checks(original, patched):
    return {problem.check for problem in validate(original.data, bytes(patched))}


def machine_code(source):
    return b"".join(each.raw for each in assemble_lines(GFX950, source.replace(";", "\n")))


def substituted(patched, old, new, kernel="main", last=False):
    """Overwrites instructions in one kernel's copy. `last` aligns the new ones with the old ones' end."""
    old, new = (machine_code(each) if isinstance(each, str) else each for each in (old, new))
    filler = machine_code("s_nop 0") * ((len(old) - len(new)) // 4)
    start = CodeObject(patched).file_offset(manifest.read_manifest(patched).kernel(kernel).entry)
    at = patched.index(old, start)
    assert len(new) <= len(old)
    return patched[:at] + (filler + new if last else new + filler) + patched[at + len(old) :]


@pytest.mark.parametrize(
    ("inserted", "found"),
    [
        ("v_mov_b32 v12, 0", set()),
        ("v_mov_b32 v12, 0; v_accvgpr_write_b32 a8, 0", {ValidationCheck.REGISTERS}),
        ("v_mov_b32 v5, 0", {ValidationCheck.CLOBBER}),
        ("v_mov_b32 v6, 0", set()),
        ("v_mov_b32 v16, 0", {ValidationCheck.REGISTERS}),
    ],
)
def test_a_register_past_accum_offset_is_one_register_under_both_names(inserted, found):
    body = "v_mov_b32 v4, 0\nv_accvgpr_write_b32 a1, 0\nds_write_b32 v0, v0\nv_accvgpr_read_b32 v1, a1"
    code = AsmKernel(body, name="main", vgprs=4, agprs=12).build()
    data = rewrite(code, Hooking(Hook(Probe(BEFORE)))).data
    problems = checks(code, substituted(data, BEFORE, inserted))
    assert problems - {ValidationCheck.METADATA} == found


def with_descriptor(patched, **fields):
    code = CodeObject(patched)
    at = code.file_offset(code.kernel("main").descriptor_address)
    return patched[:at] + replace(code.kernel("main").descriptor, **fields).encode() + patched[at + 64 :]


def with_manifest(patched, change):
    content = change(manifest.read_manifest(patched)).encode()
    code = CodeObject(patched)
    data = bytearray(patched + content)
    header = code.header.e_shoff + elf.SECTION.size * code.section(manifest.SECTION).index
    struct.pack_into("<QQ", data, header + 24, len(patched), len(content))
    return bytes(data)


def with_claim(patched, **fields):
    def change(old):
        first = msgspec.structs.replace(old.kernels[0], **fields)
        return msgspec.structs.replace(old, kernels=(first, *old.kernels[1:]))

    return with_manifest(patched, change)


def bumped(patched, offset, amount=1):
    return patched[:offset] + bytes([patched[offset] + amount & 255]) + patched[offset + 1 :]


def offset_of(patched, original, mnemonic, column="places"):
    """Where in the file the copy of main's first such instruction is."""
    graph = Program(original).graph(original.kernel("main"))
    address = next(address for address, each in graph if each.mnemonic == mnemonic)
    claim = manifest.read_manifest(patched).kernel("main")
    return CodeObject(patched).file_offset(getattr(claim, column)[claim.index(address)])


def test_what_the_patcher_writes_is_valid(original, roomy, spilling):
    assert validate(original.data, roomy) == validate(original.data, spilling) == []
    assert validate(original.data, original.data) == []


ALL_LANES = "s_mov_b64 s[20:21], exec; s_mov_b64 exec, -1; {}; s_mov_b64 exec, s[20:21]"
PARK, FETCH = "v_accvgpr_write_b32 a0, v{0}; v_mov_b32 v{0}, 0", "v_accvgpr_read_b32 v{0}, a0"
KEEP_SCC = "s_cselect_b32 s22, 1, 0; {}; s_cmp_lg_u32 s22, 0"
HALVES = "{0}; s_not_b64 exec, exec; {0}; s_not_b64 exec, exec"
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"


@pytest.mark.parametrize(
    ("probe", "check"),
    [
        ("v_mov_b32 v20, 0; s_mov_b32 s20, 0", None),
        ("v_mov_b32 v1, 0", ValidationCheck.CLOBBER),
        ("s_mov_b32 s8, 0", ValidationCheck.CLOBBER),
        ("s_mov_b64 exec, -1", ValidationCheck.CLOBBER),
        ("s_mov_b32 m0, 0", ValidationCheck.CLOBBER),
        ("v_cmp_eq_u32 vcc, 1, v0", ValidationCheck.CLOBBER),
        ("s_cmp_eq_u32 s8, 0", ValidationCheck.CLOBBER),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1", ValidationCheck.CLOBBER),
        ("s_setvskip 1, 0", ValidationCheck.CLOBBER),
        (KEEP_SCC.format("s_add_u32 s20, s20, 1"), None),
        ("s_cselect_b32 s22, 1, 0; s_cmp_eq_u32 s22, 0", ValidationCheck.CLOBBER),
        ("s_mov_b64 s[20:21], vcc; s_mov_b64 vcc, 0; s_mov_b64 vcc, s[20:21]", None),
        ("s_mov_b32 s20, vcc_lo; s_mov_b64 vcc, vcc; s_mov_b32 vcc_lo, s20", ValidationCheck.CLOBBER),
        ("v_writelane_b32 v20, s8, 5; s_mov_b32 s8, 0; v_readlane_b32 s8, v20, 5", None),
        ("v_writelane_b32 v20, s8, 5; s_mov_b32 s8, 0; v_readlane_b32 s8, v20, 6", ValidationCheck.CLOBBER),
        (
            "s_mov_b32 s20, s8; s_mov_b32 s8, 0; s_cbranch_vccz out; s_mov_b32 s8, s20; out:",
            ValidationCheck.CLOBBER,
        ),
        (
            "s_mov_b32 s20, s8; top: s_mov_b32 s8, s20; s_mov_b32 s20, 0; s_cbranch_vccz top",
            ValidationCheck.CLOBBER,
        ),
        (ALL_LANES.format(f"{PARK}; {FETCH}").format(3), None),
        (
            "v_accvgpr_write_b32 a0, v3; " + ALL_LANES.format(f"v_mov_b32 v3, 0; {FETCH}").format(3),
            ValidationCheck.CLOBBER,
        ),
        (
            KEEP_SCC.format(
                f"{HALVES.format('v_accvgpr_write_b32 a0, v3')}; v_mov_b32 v3, 0;"
                + HALVES.format(FETCH.format(3))
            ),
            None,
        ),
        ("v_mov_b32 v4, 0", ValidationCheck.IN_FLIGHT),
        (f"{WAIT}; v_mov_b32 v4, 0", None),
        (ALL_LANES.format(f"{PARK}; {FETCH}").format(2), ValidationCheck.IN_FLIGHT),
        (
            ALL_LANES.format(f"v_accvgpr_write_b32 a0, v2; {WAIT}; v_mov_b32 v2, 0; {FETCH}").format(2),
            ValidationCheck.IN_FLIGHT,
        ),
        (f"{WAIT}; " + ALL_LANES.format(f"{PARK}; {FETCH}").format(2), None),
        ("s_load_dword s20, s[4:5], 0", ValidationCheck.PROBE),
        (f"s_load_dword s20, s[4:5], 0; s_mov_b32 s21, s20; {WAIT}", ValidationCheck.PROBE),
        ("ds_write_b32 v0, v0", ValidationCheck.PROBE),
        ("s_barrier", ValidationCheck.PROBE),
        ("s_endpgm", ValidationCheck.PROBE),
        ("s_cbranch_vccz 200", ValidationCheck.PROBE),
        ("s_cbranch_vccz 1; s_mov_b32 s20, 0x12345", ValidationCheck.PROBE),
        ("scratch_store_dword v0, v0, off", ValidationCheck.PROBE),
        (b"\xff" * 4, ValidationCheck.PROBE),
        (
            "s_and_saveexec_b64 s[20:21], vcc; s_mov_b64 exec, s[20:21]; s_cmp_eq_u32 0, 0",
            ValidationCheck.CLOBBER,
        ),
        (
            "s_cselect_b32 s22, 1, 0; s_or_saveexec_b64 s[20:21], -1; s_cmp_lg_u32 s22, 0",
            ValidationCheck.CLOBBER,
        ),
        (
            "s_cselect_b32 s22, 1, 0; s_or_saveexec_b64 s[20:21], -1; s_mov_b64 exec, s[20:21];"
            "s_cmp_lg_u32 s22, 0",
            None,
        ),
        ("v_mov_b32 v20, v1; v_mov_b32_e64 v1, v20", None),
        ("v_mov_b32 v20, v1; s_nop 1; v_mov_b32_dpp v1, v20 row_shr:1", ValidationCheck.CLOBBER),
        ("v_mov_b32 v200, 0", ValidationCheck.REGISTERS),
        ("v_accvgpr_write_b32 a100, 0", ValidationCheck.REGISTERS),
        ("s_mov_b32 s90, 0", ValidationCheck.REGISTERS),
        ("scratch_store_dword off, v0, off offset:4", ValidationCheck.SCRATCH),
        ("v_mov_b32 v20, 0; v_readfirstlane_b32 s20, v20", ValidationCheck.WAIT_STATES),
    ],
)
def test_probes(original, roomy, probe, check):
    found = checks(original, substituted(roomy, BEFORE, probe))
    # Registers beyond the descriptor's are beyond the metadata's too.
    assert found - {ValidationCheck.METADATA} == ({check} if check else set())


@pytest.mark.parametrize(("register", "check"), [("s8", None), ("s4", ValidationCheck.CLOBBER)])
def test_a_register_may_stay_spilled_across_an_instruction_that_ignores_it(original, roomy, register, check):
    patched = substituted(roomy, BEFORE, f"s_mov_b32 s20, {register}; s_mov_b32 {register}, 0")
    patched = substituted(patched, AFTER, f"s_mov_b32 {register}, s20")
    assert checks(original, patched) == ({check} if check else set())


def test_a_probe_too_close_to_the_next_instruction(original, roomy):
    probe = "v_writelane_b32 v20, s4, 0; s_nop 0; v_readlane_b32 s4, v20, 0"
    assert checks(original, substituted(roomy, BEFORE, probe)) == set()
    assert checks(original, substituted(roomy, BEFORE, probe, last=True)) == {ValidationCheck.WAIT_STATES}


def test_a_probe_takes_a_register_that_an_mfma_has_yet_to_write(original, roomy):
    assert checks(original, substituted(roomy, BEFORE, "v_mov_b32 v5, 0", "matrix", last=True)) == set()
    assert checks(original, substituted(roomy, BEFORE, "v_mov_b32 v5, 0", "matrix")) == {
        ValidationCheck.WAIT_STATES
    }


def test_a_save_that_vskip_skips_is_no_save(original, roomy):
    probe = "v_writelane_b32 v20, s2, 0; s_mov_b32 s2, 0; s_nop 1; v_readlane_b32 s2, v20, 0"
    patched = substituted(roomy, BEFORE, probe, "modes")
    assert checks(original, patched) == set()
    claim, code = manifest.read_manifest(roomy).kernel("modes"), CodeObject(roomy)
    whole = code.read(claim.starts[1], claim.places[1] - claim.starts[1])
    assert checks(original, substituted(roomy, whole, probe, "modes")) == {ValidationCheck.CLOBBER}


def test_a_probe_under_indexing_may_write_any_vgpr(original, roomy):
    claim, code = manifest.read_manifest(roomy).kernel("modes"), CodeObject(roomy)
    start, stop = code.file_offset(claim.starts[4]), code.file_offset(claim.places[4])
    probe = machine_code("v_accvgpr_write_b32 a0, 0" + ";s_nop 0" * ((stop - start) // 4 - 2))
    assert checks(original, roomy[:start] + probe + roomy[stop:]) == {ValidationCheck.CLOBBER}


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("v_mov_b32 v3, 3", "v_mov_b32 v3, 4", ValidationCheck.INSTRUCTIONS),
        (STORE, f"{STORE} offset:4", ValidationCheck.INSTRUCTIONS),
        (
            "v_mov_b32 v1, s2; v_mov_b32 v3, 3",
            "v_mov_b32 v3, 3; v_mov_b32 v1, s2",
            ValidationCheck.INSTRUCTIONS,
        ),
        ("s_cbranch_scc1 1", "s_cbranch_scc0 1", ValidationCheck.INSTRUCTIONS),
        ("s_cbranch_scc1 1", "s_cbranch_scc1 2", ValidationCheck.BRANCHES),
        ("s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(2)", ValidationCheck.COMPLETION),
        ("s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)", None),
        ("v_and_b32 v0, 0x3ff, v0", "s_nop 0", ValidationCheck.PROLOGUE),
        ("s_mov_b32 s2, s6", "s_mov_b32 s2, s7", ValidationCheck.PROLOGUE),
    ],
)
def test_edits(original, roomy, old, new, check):
    assert checks(original, substituted(roomy, old, new)) == ({check} if check else set())


def test_a_call_to_the_wrong_place(original, roomy):
    assert checks(original, bumped(roomy, offset_of(roomy, original, "s_swappc_b64"), -1)) == {
        ValidationCheck.BRANCHES
    }


def test_a_pointer_with_the_wrong_value(original, roomy):
    literal = offset_of(roomy, original, "s_getpc_b64", "afters") + 4
    assert checks(original, bumped(roomy, literal, 4)) == {ValidationCheck.ADDRESSES}


@pytest.mark.parametrize(
    ("fields", "check"),
    [
        ({"float_denorm_mode_32": 0}, ValidationCheck.DESCRIPTOR),
        ({"group_segment_fixed_size": 64}, ValidationCheck.DESCRIPTOR),
        ({"granulated_workitem_vgpr_count": 16}, ValidationCheck.OCCUPANCY),
        ({"private_segment_fixed_size": 64}, ValidationCheck.METADATA),
        ({"enable_sgpr_workgroup_id_x": 0}, ValidationCheck.PROLOGUE),
        ({"kernarg_size": 64}, ValidationCheck.DESCRIPTOR),
    ],
)
def test_descriptors(original, roomy, fields, check):
    assert checks(original, with_descriptor(roomy, **fields)) == {check}


def test_a_descriptor_that_still_enters_the_old_code(original, roomy):
    offset = original.kernel("main").descriptor.kernel_code_entry_byte_offset
    assert ValidationCheck.DESCRIPTOR in checks(
        original, with_descriptor(roomy, kernel_code_entry_byte_offset=offset)
    )


def test_spill_areas(original, spilling):
    start, size = manifest.read_manifest(spilling).kernel("main").spill_area
    assert checks(original, with_claim(spilling, spill_area=(start - 4, size + 4))) == {
        ValidationCheck.SCRATCH
    }
    assert checks(original, with_claim(spilling, spill_area=(start, size + 4))) == {ValidationCheck.SCRATCH}


def test_state_in_a_register_of_the_kernel(original, roomy):
    assert checks(original, with_claim(roomy, homes=(manifest.Home("state", 2, 4),))) == {
        ValidationCheck.REGISTERS
    }


def test_what_was_not_to_be_touched(original, roomy):
    code = CodeObject(roomy)
    other = code.kernel("other")
    for offset in (
        roomy.index(b"DATA"),
        code.file_offset(other.entry),
        code.file_offset(other.descriptor_address),
        code.relocations[0].offset + 16,
        code.symbol("helper").offset + 8,
        roomy.rindex(b".kernarg_segment_align") + len(".kernarg_segment_align"),
    ):
        assert checks(original, bumped(roomy, offset, 4)) == {ValidationCheck.UNTOUCHED}


def test_the_header_and_the_old_segments_must_stay(original, roomy):
    code = CodeObject(roomy)
    writable = next(index for index, each in enumerate(code.segments) if each.loaded and each.writable)
    flags = code.header.e_phoff + writable * elf.SEGMENT.size + 4
    xnack = 0x31  # in e_flags
    for offset, step in ((flags, -elf.PF_W), (xnack, 1)):
        assert checks(original, bumped(roomy, offset, step)) == {ValidationCheck.UNTOUCHED}


def test_a_manifest_with_kernels_that_it_cannot_have(original, roomy):
    assert checks(original, with_claim(roomy, name="modes")) == {ValidationCheck.MANIFEST}
    assert checks(original, with_claim(roomy, homes=(manifest.Home("state", 2, 767),))) == {
        ValidationCheck.MANIFEST
    }


def test_structure(original, roomy):
    code = CodeObject(roomy)
    assert checks(original, roomy[:-40]) == checks(original, b"text") == {ValidationCheck.STRUCTURE}
    table = code.section(".gnu.hash")
    unfindable = roomy[: table.offset + 16] + bytes(8) + roomy[table.offset + 24 :]
    assert checks(original, unfindable) == {ValidationCheck.STRUCTURE}


def test_manifests(original, roomy):
    assert checks(replace(KERNELS[0], vgprs=40).build(), roomy) == {ValidationCheck.MANIFEST}
    assert checks(original, with_manifest(roomy, lambda old: msgspec.structs.replace(old, undo=()))) == {
        ValidationCheck.MANIFEST
    }
    assert checks(original, with_claim(roomy, islands=((1, 4),))) == {ValidationCheck.MANIFEST}
    packed = manifest.read_manifest(roomy).kernels[0].packed
    assert checks(original, with_claim(roomy, packed=tuple(each[:-4] for each in packed))) == {
        ValidationCheck.INSTRUCTIONS
    }


def test_only_a_mutant_may_have_a_fault_and_it_must_declare_it(original):
    mutant = rewrite(original, Hooking(Hook(instead=DELETE), ("s_waitcnt",))).data
    assert checks(original, mutant) == set()
    assert checks(original, with_claim(mutant, changes={})) == {ValidationCheck.INSTRUCTIONS}
    disguised = with_manifest(mutant, lambda old: msgspec.structs.replace(old, mutant=False))
    assert checks(original, disguised) == {ValidationCheck.MANIFEST}


def test_a_replacement_may_name_an_agpr_as_the_kernel_does():
    body = "ds_read_b32 v19, v0\ns_waitcnt lgkmcnt(0)"
    code = AsmKernel(body, vgprs=16, agprs=8, lds=256).build()
    hook = Hook(instead=Probe("ds_read_b32 v19, v0 offset:4"))
    assert checks(code, rewrite(code, Hooking(hook, ("ds_read_b32",))).data) == set()


def test_a_deletion_must_leave_the_wait_states(original):
    """The barrier is all that lies between a write of v1 and a read of its lane."""
    mutant = rewrite(original, Hooking(Hook(instead=DELETE), ("s_barrier",))).data
    assert checks(original, mutant) == set()
    filler, rest = machine_code("s_nop 0"), machine_code("v_readfirstlane_b32 s4, v1; s_endpgm")
    claim = manifest.read_manifest(mutant).kernel("other")
    starts = [*claim.starts[:2], *(start - 4 for start in claim.starts[2:])]
    packed = claim.pack(claim.originals, starts, starts, [*starts[1:], claim.end - 4])
    closed = with_claim(substituted(mutant, filler + rest, rest, "other"), packed=packed, end=claim.end - 4)
    assert checks(original, closed) == {ValidationCheck.WAIT_STATES}


def test_the_spill_area_lies_below_a_dynamic_stack():
    body = f"s_movk_i32 s32, 16\nscratch_store_dword off, v0, s32\n{STORE}"
    original = AsmKernel(body, name="main", scratch=16, directives={"uses_dynamic_stack": 1}).build()
    hook = Hook(Probe("v_mov_b32 {v}, 0", {"v": vgprs(1)}))
    patched = rewrite(
        original, Hooking(hook), options=RewriteOptions(force=manifest.RegisterSource.SCRATCH)
    ).data
    assert checks(original, patched) == set()
    claim, code = manifest.read_manifest(patched).kernel("main"), CodeObject(patched)
    moved = code.read(claim.places[0], claim.afters[0] - claim.places[0])
    lower = "s_movk_i32 s32, 17" if len(moved) == 4 else "s_mov_b32 s32, 0xffff"
    assert checks(original, substituted(patched, moved, lower)) == {ValidationCheck.SCRATCH}


def test_a_frame_that_moves_must_move_whole():
    """Where this stack starts is not clear, so the spill area goes below the frame."""
    body = f"s_mov_b32 s32, s2\nscratch_store_dword off, v0, s32\nscratch_load_dword v1, off, s32\n{STORE}"
    original = AsmKernel(body, name="main", scratch=16, directives={"uses_dynamic_stack": 1}).build()
    hook = Hook(Probe("v_mov_b32 {v}, 0", {"v": vgprs(1)}))
    patched = rewrite(
        original, Hooking(hook), options=RewriteOptions(force=manifest.RegisterSource.SCRATCH)
    ).data
    assert checks(original, patched) == set()
    _, size = manifest.read_manifest(patched).kernel("main").spill_area
    load = "scratch_load_dword v{}, off, s32 offset:{}".format
    for wrong, check in (
        (load(1, 0), ValidationCheck.SCRATCH),
        (load(1, 4), ValidationCheck.SCRATCH),
        (load(2, size), ValidationCheck.INSTRUCTIONS),
    ):
        assert (
            check
            in checks(original, substituted(patched, load(1, size), wrong))
            <= {check, ValidationCheck.SCRATCH}
        )


def test_an_island_must_lead_on():
    body = f"1:\n.rept 700\n{STORE}\n.endr\ns_cbranch_scc1 1b"
    original = AsmKernel(body, name="main").build()
    patched = rewrite(original, Hooking(Hook(Probe(BEFORE), Probe(AFTER)))).data
    assert checks(original, patched) == set()
    address, size = manifest.read_manifest(patched).kernel("main").islands[0]
    for word in (address, address + size - 4):
        assert checks(original, bumped(patched, CodeObject(patched).file_offset(word))) == {
            ValidationCheck.BRANCHES
        }


def test_each_arm_of_a_jump_table_must_lead_to_its_own_case():
    body = f"""
        s_getpc_b64 s[4:5]
        s_add_u32 s4, s4, cases@rel32@lo+4
        s_addc_u32 s5, s5, cases@rel32@hi+12
        s_and_b32 s6, s2, 4
        s_add_u32 s4, s4, s6
        s_addc_u32 s5, s5, 0
        s_setpc_b64 s[4:5]
        cases: s_endpgm
        {STORE}
    """
    original = AsmKernel(body, name="main").build()
    patched = rewrite(original, Hooking(Hook(Probe(BEFORE)))).data
    assert checks(original, patched) == set()
    last_arm = offset_of(patched, original, "s_setpc_b64", "afters") - 4
    assert checks(original, bumped(patched, last_arm, -1)) == {ValidationCheck.BRANCHES}


def test_damage_never_raises(original, roomy):
    generator = random.Random(0)
    start = len(original.data)
    places = [offset for offset in range(start, len(roomy)) if roomy[offset]]
    found = set()
    for _ in range(80):
        found |= checks(original, bumped(roomy, generator.choice(places), 1 << generator.randrange(8)))
    assert len(found) > 5
