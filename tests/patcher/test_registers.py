"""Where probes get their registers, and that the kernel never notices."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.flow import Program
from cdna.toolchain import compile_hip
from examples import triton
from fuzz.kernels import generate
from patcher.manifest import Change, RegisterSource
from patcher.plan.window import Placer
from patcher.probes import Hook, Instrumentation, Probe, find_instrumenter, vgprs
from patcher.rewrite import RewriteOptions, rewrite
from tests.patcher.harness import SOURCES, STORE_V1, assert_same_output, device, map_of, patched, run
from tests.patcher.instrumenters import Given, Trasher

SITE = "ds_write_b32 v0, v1\ns_waitcnt lgkmcnt(0)"


def crowded(sgprs=102, vgprs=256, agprs=256, *, lanes="0x0f0f1234", specials=True, site=SITE, **more):
    """Every register holds a value across `site`, in all lanes, while only some lanes are on."""
    lines = ["s_load_dwordx2 s[0:1], s[0:1], 0", "v_lshlrev_b32 v0, 2, v0", "s_waitcnt lgkmcnt(0)"]
    lines += [f"v_add_u32 v{n}, {n * 77}, v{n - 1}" for n in range(1, vgprs)]
    lines += [f"v_accvgpr_write_b32 a{n}, v{n % vgprs}" for n in range(agprs)]
    lines += [f"s_mov_b32 s{n}, {n * 1001}" for n in range(2, sgprs)]
    lines += ["s_mov_b64 vcc, 0x12345", "s_mov_b32 m0, 0x777", "s_cmp_eq_u32 s2, 2002"]
    lines += [f"s_mov_b64 exec, {lanes}", site, "s_cselect_b32 s2, s2, 5", "s_mul_i32 s2, s2, exec_lo"]
    lines += ["s_mov_b64 exec, -1"]
    sources = [f"v{n}" for n in range(2, vgprs)] + [f"s{n}" for n in range(2, sgprs)]
    for source in sources + ["vcc_lo", "vcc_hi", "m0"] * specials:
        lines += ["v_mul_u32_u24 v1, 3, v1", f"v_add_u32 v1, {source}, v1"]
    for n in range(agprs):
        lines += [f"v_accvgpr_read_b32 v2, a{n}", "v_mad_u32_u24 v1, v1, 3, v2"]
    lines.append("global_store_dword v0, v1, s[0:1]")
    more = {"max_block": 256, **more}
    return AsmKernel("\n".join(lines), args=("ptr",), sgprs=sgprs, vgprs=vgprs, agprs=agprs, lds=256, **more)


@pytest.mark.parametrize(
    ("kernel", "dearest"),
    [
        (AsmKernel("v_mov_b32 v1, 9" + STORE_V1, args=("ptr",), sgprs=64), RegisterSource.DEAD),
        (crowded(40, 24, 8), RegisterSource.GROWN),
        (crowded(102, 24, 0), RegisterSource.SPARE),
        (crowded(40, 256, 0), RegisterSource.SPARE),
        (crowded(102, 256, 0), RegisterSource.SPARE),
        (crowded(40, 128, 0, max_block=1024), RegisterSource.SCRATCH),
        (crowded(), RegisterSource.SCRATCH),
        (crowded(lanes="0"), RegisterSource.SCRATCH),
        (crowded(site="s_cmp_eq_u32 s2, 0\n" + SITE), RegisterSource.SCRATCH),
    ],
)
def test_the_cheapest_rung_that_has_registers_is_taken(kernel, dearest):
    code = kernel.build()
    copy = patched(code)
    assert map_of(copy).rungs[-1] is dearest
    assert_same_output(code, copy)
    before, after = code.kernels[0].descriptor, copy.kernels[0].descriptor
    assert after.group_segment_fixed_size == before.group_segment_fixed_size
    assert after.vector_registers * -(-kernel.max_block // 256) <= 512
    assert bool(after.enable_private_segment) == (dearest is RegisterSource.SCRATCH)


@pytest.mark.parametrize("example", [triton.softmax, triton.matmul])
def test_every_rung_keeps_tritons_output(example):
    example = example()
    code = CodeObject(example.path.read_bytes())
    expected = example.run(device(), code)
    for force in SOURCES:
        copy = patched(code, force=force)
        assert force is None or force in map_of(copy, example.kernel).rungs
        assert example.run(device(), copy).tobytes() == expected.tobytes()


def test_a_register_that_a_load_has_yet_to_fill_is_left_alone():
    """v255 is dead and v254 is live, and each is the first that would be chosen."""
    loads = "ds_read_b32 v255, v0\nds_read_b32 v254, v0\nds_write_b32 v0, v1\ns_waitcnt lgkmcnt(0)"
    code = crowded(site=f"{SITE}\n{loads}\nv_mov_b32 v255, 1", lanes="-1").build()
    assert_same_output(code, patched(code))


def test_loads_are_waited_for_if_they_fill_all_that_could_be_spilled():
    loads = "\n".join(f"ds_read_b128 v[{n}:{n + 3}], v0 offset:0" for n in range(4, 60, 4))
    loads += "\n" + "\n".join(f"global_load_dwordx4 v[{n}:{n + 3}], v0, s[0:1]" for n in range(60, 128, 4))
    site = f"v_and_b32 v0, 0xf0, v0\nds_write_b128 v0, v[4:7]\n{loads}\ns_waitcnt vmcnt(0) lgkmcnt(0)"
    code = crowded(40, 128, 0, site=site, lanes="1", max_block=1024).build()
    assert_same_output(code, patched(code))


def test_vgprs_past_accum_offset_are_agprs():
    body = "v_accvgpr_write_b32 a3, v0\nv_add_u32 v19, 5, v19\nv_accvgpr_read_b32 v1, a3"
    body += "".join(f"\nv_mov_b32 v{n}, {n}" for n in range(3, 16))
    tail = "".join(f"\nv_add_u32 v1, v1, v{n}" for n in (*range(3, 16), 19))
    code = AsmKernel(f"{body}\n{SITE}{tail}{STORE_V1}", args=("ptr",), vgprs=16, agprs=8, lds=512).build()
    for force in SOURCES:
        copy = patched(code, force=force)
        assert copy.kernels[0].descriptor.accum_offset == 16
        assert_same_output(code, copy)


@pytest.mark.parametrize("agprs", [4, 124])
@pytest.mark.parametrize("force", SOURCES)
def test_probes_take_vgprs_past_an_accum_offset_that_cannot_move(force, agprs):
    held = range(4, 4 + agprs)
    body = "".join(f"v_add_u32 v{n}, {n}, v0\n" for n in (2, 3, *held)) + "v_lshlrev_b32 v1, 3, v0\n"
    body += "ds_write_b64 v1, v[2:3]\ns_waitcnt lgkmcnt(0)\nv_accvgpr_read_b32 v1, a1\n"
    body += "".join(f"v_add_u32 v1, v1, v{n}\n" for n in held)
    code = AsmKernel(body + STORE_V1, args=("ptr",), vgprs=4, agprs=agprs, lds=512).build()
    copy = patched(code, force=force)
    assert copy.kernels[0].descriptor.accum_offset == 4
    assert_same_output(code, copy)


@pytest.mark.parametrize("force", SOURCES)
def test_vskip_skips_the_probes_of_what_it_skips(force):
    skipped = "s_setvskip s8, 0\nds_write_b32 v0, v1\nv_mov_b32 v1, 4\ns_load_dword s9, s[0:1], 8"
    body = f"s_load_dword s8, s[0:1], 8\nv_mov_b32 v1, 3\ns_waitcnt lgkmcnt(0)\n{skipped}\ns_setvskip 0, 0"
    code = AsmKernel(body + STORE_V1, args=("ptr", "i32"), lds=256).build()
    copy = patched(code, force=force)
    counts = [assert_same_output(code, copy, arguments=struct.pack("<I", skip)) for skip in (0, 1)]
    assert counts == [5, 4]


@pytest.mark.parametrize("force", SOURCES)
def test_indexing_does_not_reach_the_probes(force):
    body = "v_mov_b32 v4, 1\nv_mov_b32 v6, 2\ns_set_gpr_idx_on 2, gpr_idx(SRC0)\nds_write_b32 v0, v4\n"
    body += "v_mov_b32 v1, v4\ns_set_gpr_idx_off"
    code = AsmKernel(body + STORE_V1, args=("ptr",), lds=256).build()
    assert_same_output(code, patched(code, Trasher(everywhere=True), force))


def test_a_probe_waits_for_the_mfma_whose_result_it_spills():
    code = crowded(
        site="v_mfma_f32_32x32x2_f32 v[240:255], v1, v2, 0\n" + SITE + "\ns_nop 15\ns_nop 3"
    ).build()
    assert_same_output(code, patched(code))


FAR = "s_mov_b32 s2, 8000\nscratch_store_dword off, v1, s2\nscratch_store_dword off, v2, off\n"
FAR += f"{SITE}\nscratch_load_dword v3, off, s2\nscratch_load_dword v4, off, off\ns_waitcnt vmcnt(0)"


@pytest.mark.parametrize(
    "kernel",
    [
        crowded(100, site=FAR, scratch=8004),
        crowded(site=FAR, scratch=8004, specials=False),
        crowded(vgprs=255, site=FAR, scratch=8004),
    ],
    ids=["a dead SGPR", "dead VCC", "one free VGPR"],
)
def test_a_frame_over_4_kib_stays_as_it_was(kernel):
    code = kernel.build()
    copy = patched(code)
    assert map_of(copy).spill_area[0] >= 8004
    assert_same_output(code, copy)


def test_with_no_register_for_an_address_the_spill_area_goes_below_the_frame():
    code = crowded(site=FAR, scratch=8004).build()
    copy = patched(code)
    assert map_of(copy).spill_area[0] == 0
    assert list(map_of(copy).changes.values()) == [Change.SHIFTED] * 4
    assert_same_output(code, copy)


@pytest.mark.parametrize(
    "access", ["flat_load_dword v3, v[4:5]", "scratch_load_dword v3, off, off offset:4092"]
)
def test_a_frame_that_cannot_move_is_refused(access):
    code = crowded(site=f"{FAR}\n{access}", scratch=8004).build()
    answer = rewrite(code, Trasher(), (), RewriteOptions(fail_closed=True))
    assert answer.cause == "frame-fixed" and f"at {answer.address:#x}" in answer.reason
    assert access in answer.reason


def test_recursion_keeps_clear_of_the_spill_area():
    code = compile_hip(
        """
        __attribute__((device, noinline)) int walk(int depth, volatile int *above) {
          volatile int mine[3] = {depth, above[0] + 1, above[1] * 3};
          return depth ? walk(depth - 1, mine) * 5 + walk(depth / 2, mine + 1) + mine[2] : mine[1];
        }
        extern "C" __attribute__((global)) void kernel(int *out) {
          int lane = __builtin_amdgcn_workitem_id_x();
          volatile int top[2] = {lane, 7};
          out[lane] = walk(lane % 5, top) + top[1];
        }
        """
    )
    assert code.kernels[0].descriptor.uses_dynamic_stack
    copy = patched(code, force=RegisterSource.SCRATCH)
    assert Change.STACK in map_of(copy).changes.values()
    assert_same_output(code, copy)


@pytest.mark.parametrize("force", SOURCES)
def test_operands_stay_readable_when_the_temporaries_are_spilled(force):
    text = "v_add_u32 {t}, {plus}, {data}\nglobal_store_dword {address}, {t}, {buffer}"

    def choose(graph):
        address, store = next(each for each in graph if each[1].mnemonic == "ds_write_b32")
        operands = {"address": store["vaddr"], "data": store["vdata"]}
        return Instrumentation(
            {address: Hook(Probe(text, {"t": vgprs()}), None, None, operands, {"plus": -1})}
        )

    code = crowded(
        site="v_mov_b32 v255, v0\nds_write_b32 v255, v254\ns_waitcnt lgkmcnt(0)", lanes="-1"
    ).build()
    out, logged = run(patched(code, Given(choose), force))
    np.testing.assert_array_equal(out, run(code)[0])
    np.testing.assert_array_equal(logged[:64], 4 * np.arange(64) + 77 * sum(range(255)) - 1)


def test_repeating_a_pattern_gives_the_window_that_a_draft_gives(monkeypatch):
    full = crowded(40, 128, 0, max_block=1024)
    specials_live = f"{SITE}\ns_cselect_b64 s[2:3], vcc, 0\ns_mov_b32 s2, m0\ns_branch 0\n"
    filling_up = replace(full, body=specials_live + full.body).build()
    hook = Hook(Probe("v_mov_b32 {v}, 0", {"v": vgprs(1)}))
    graph = Program(filling_up).graph(filling_up.kernels[0])
    hooks = {address: hook for address, each in graph if each.mnemonic == "ds_write_b32"}
    generated = build_kernels([generate(seed, statements=12).kernel for seed in range(3)])
    cases = [
        (filling_up, Given(lambda _: Instrumentation(hooks))),
        (generated, find_instrumenter("supercollider")),
    ]
    repeat, outcomes = Placer._repeat, set()

    def watched(*arguments):
        window = repeat(*arguments)
        outcomes.add(window is None)
        return window

    answers = []
    for way in (watched, lambda *_: None):
        monkeypatch.setattr(Placer, "_repeat", way)
        answers.append([rewrite(*case) for case in cases])
    assert answers[0] == answers[1]
    assert outcomes == {False, True}
