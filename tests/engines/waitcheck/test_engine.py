"""The waitcheck engine on small kernels, each with a fault and mended."""

import random

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.flow import Pending, Program
from cdna.flow.outstanding import counter_event
from engines.engine import EngineOptions
from engines.gaps import GapKind
from engines.waitcheck.engine import ENGINE
from engines.waitcheck.prefilter import is_clean

LOAD = "global_load_dword v{}, v0, s[0:1]"
READ = "ds_read_b32 v{}, v0"
USE = "global_store_dword v0, v1, s[0:1]"
DIRECT = "buffer_load_dword v0, s[4:7], 0 offen lds"
WRITE = "ds_write_b32 v0, v9"
FLAG = "ds_write_b32 v3, v9 offset:64"
VM0, LGKM0 = "s_waitcnt vmcnt(0)", "s_waitcnt lgkmcnt(0)"
AGAIN = "s_cbranch_scc1 1b"


def times(count, line):
    return f"{line}; " * count


# Code with a gap, what mends it there, and the one finding without it: its severity and its cause.
CASES = {
    "one short": (
        f"{LOAD.format(1)}; {LOAD.format(2)}; s_waitcnt vmcnt(2); {{}}; {USE}",
        "s_waitcnt vmcnt(1)",
        "error vmcnt",
    ),
    "the other counter": (f"{READ.format(1)}; {VM0}; {{}}; {USE}", LGKM0, "error lgkmcnt"),
    "overwritten": (f"{LOAD.format(1)}; {{}}; v_mov_b32 v1, 0", VM0, "error vmcnt"),
    "scalar loads in any order": (
        "s_load_dword s8, s[0:1], 0; s_load_dword s9, s[0:1], 4; s_waitcnt lgkmcnt(1); {}; s_mov_b32 s10, s8",
        LGKM0,
        "error lgkmcnt",
    ),
    "flat needs both": (f"flat_load_dword v1, v[2:3]; {VM0}; {{}}; {USE}", LGKM0, "error lgkmcnt"),
    "around a loop": (f"1: v_add_u32 v2, v1, v1; {LOAD.format(1)}; {{}}; {AGAIN}", VM0, "error vmcnt"),
    "on one path": (f"{LOAD.format(1)}; s_cbranch_scc0 1f; {VM0}; 1: {{}}; {USE}", VM0, "error vmcnt"),
    "lgkmcnt holds 15": (f"{READ.format(1)}; {times(14, WRITE)} {{}}; {USE}", WRITE, "error lgkmcnt"),
    "vmcnt holds 63": (f"{LOAD.format(1)}; {times(62, DIRECT)} {{}}; {USE}", DIRECT, "error vmcnt"),
    "skipped does not count": (
        f"{LOAD.format(1)}; s_setvskip s2, 0; {DIRECT}; s_setvskip 0, 0; {{}}; s_waitcnt vmcnt(1); {USE}",
        DIRECT,
        "error vmcnt",
    ),
    "in a callee": (
        f"{LOAD.format(1)}; s_call_b64 s[30:31], 1f; s_endpgm; 1: {{}}; {USE}; s_setpc_b64 s[30:31]",
        VM0,
        "error vmcnt",
    ),
    "an AGPR by its VGPR name": ("ds_read_b32 a1, v0; {}; .long 0x7e020321", LGKM0, "error lgkmcnt"),
    "wait states across a branch": (
        f"v_readfirstlane_b32 s0, v0; s_cbranch_scc0 1f; s_nop 7; 1: s_nop 2; {{}}; {USE}",
        "s_nop 0",
        "error valu-sgpr-vmem",
    ),
    "a rule of LLVM's alone": (f"s_mov_b32 m0, 0; {{}}; {DIRECT}", "s_nop 0", "warning salu-m0-buffer"),
    "a write across a barrier": (
        f"{WRITE}; {{}}; s_barrier; {READ.format(1)}",
        LGKM0,
        "warning across-barrier",
    ),
    "a read across a barrier": (
        f"{READ.format(1)}; {{}}; s_barrier; {WRITE}",
        LGKM0,
        "warning across-barrier",
    ),
    "nothing delivered": (
        f"{DIRECT}; {DIRECT}; {{}}; s_barrier; {READ.format(1)}; {VM0}; s_barrier; {READ.format(2)}",
        "s_waitcnt vmcnt(1)",
        "warning nothing-delivered",
    ),
    "never waited": (
        f"{WRITE}; 1: {{}}; {LGKM0}; s_barrier; {DIRECT}; {READ.format(1)}; {AGAIN}",
        VM0,
        "warning never-waited",
    ),
    "the last read": (f"{WRITE}; {DIRECT}; {{}}; {READ.format(1)}", VM0, "warning last-read"),
    "the last read of a tile": (
        f"2: s_nop 0; 1: {DIRECT}; s_waitcnt vmcnt(1); s_barrier; {READ.format(1)}; {LGKM0}; {AGAIN};"
        f"{{}}; s_barrier; {READ.format(2)}; {LGKM0}; s_cbranch_vccz 2b",
        VM0,
        "warning last-read",
    ),
    "a rotated loop": (
        f"{DIRECT}; s_branch 2f; 1: {READ.format(1)}; {LGKM0}; s_cbranch_scc0 3f;"
        f"2: {{}}; s_barrier; {DIRECT}; s_cbranch_scc1 1b; 3: {VM0}; s_barrier; {READ.format(2)}",
        VM0,
        "warning nothing-delivered",
    ),
    "a volatile flag in LDS": (
        "s_mov_b64 s[8:9], src_shared_base; v_mov_b32 v4, 64; v_mov_b32 v5, s9; s_barrier;"
        f"s_cbranch_scc0 1f; {WRITE}; {{}}; flat_store_dword v[4:5], v2 sc0 sc1; s_endpgm;"
        f"1: flat_load_dword v1, v[4:5] sc0 sc1; {VM0} lgkmcnt(0);"
        "v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccnz 1b",
        LGKM0,
        "warning lds-flag",
    ),
    "a release": ("buffer_wbl2 sc1; {}; global_atomic_add v0, v2, s[0:1]", VM0, "warning release"),
    "an acquire": (f"{LOAD.format(1)} sc1; {{}}; buffer_inv sc1", VM0, "warning acquire"),
}
OTHERS = {
    "lds_is_in_order": f"v_mov_b32 v3, 0; s_barrier; s_cbranch_scc0 1f; {WRITE}; {FLAG}; s_endpgm;"
    f"1: ds_read_b32 v1, v3 offset:64; {LGKM0}; v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccnz 1b",
    "in_order": f"{LOAD.format(1)}; {LOAD.format(1)}; ds_read_u16_d16 v2, v0; ds_read_u16_d16_hi v2, v0",
    "pipelined": f"{LOAD.format(1)}; {READ.format(2)}; s_barrier; {READ.format(3)}; {VM0}; {USE}",
    "grouped": f"{LOAD.format(1)}; {LOAD.format(2)}; {LOAD.format(3)}; "
    f"{times(9, 'v_nop')} {USE}; v_mov_b32 v4, v2",
    "many": f"{LOAD.format(1)}; {times(1500, 'v_add_u32 v2, v1, v2')}",
    "lost": "s_setpc_b64 s[4:5]",
}


def kernel(name, lines):
    return AsmKernel(lines.replace(";", "\n"), name=name, agprs=8)


@pytest.fixture(scope="module")
def code():
    kernels = [kernel(name, lines) for name, lines in OTHERS.items()]
    for index, (lines, mend, _) in enumerate(CASES.values()):
        kernels += [kernel(f"bad{index}", lines.format("")), kernel(f"good{index}", lines.format(mend))]
    return build_kernels(kernels)


def analyze(code, name):
    return ENGINE.analyze_static(code, EngineOptions(kernels=(name,)))


@pytest.mark.parametrize("case", CASES)
def test_a_fault_is_found_and_its_mend_is_accepted(code, case):
    index = list(CASES).index(case)
    found = analyze(code, f"bad{index}").findings
    assert [f"{each.severity} {each.group.split()[1]}" for each in found] == [CASES[case][2]]
    mended = analyze(code, f"good{index}")
    assert (mended.findings, mended.gaps) == ((), ())


@pytest.mark.parametrize("name", ["in_order", "pipelined"])
def test_ordinary_overlap_is_no_finding(code, name):
    evidence = analyze(code, name)
    assert evidence.findings == ()
    assert evidence.coverage.sites == 4


def test_uses_that_one_wait_would_mend_are_one_group_with_its_count(code):
    first, second = analyze(code, "grouped").findings
    assert first.group == second.group
    assert first.place.offset == second.place.offset == first.accesses[1].offset
    assert "s_waitcnt vmcnt(1) is missing" in first.message
    assert (first.distance, first.tags) == (12, ("latency",))
    assert (second.distance, second.tags) == (12, ("latency", "value-unused"))


def test_the_count_is_never_cut_short(code):
    assert len(analyze(code, "many").findings) == 1500


def test_code_that_cannot_be_followed_is_a_gap(code):
    (gap,) = analyze(code, "lost").gaps
    assert gap.text.startswith("lost was not analysed: where `s_setpc_b64 s[4:5]`")


def random_program(generator):
    def line():
        register, label = generator.randrange(1, 12), generator.randrange(3)
        choices = {
            LOAD.format(register): 3,
            READ.format(register): 3,
            f"flat_load_dword v{register}, v[20:21]": 0.3,
            f"s_load_dword s{8 + register}, s[0:1], 0": 1,
            f"v_add_u32 v13, s{8 + generator.randrange(12)}, v{register}": 1,
            times(generator.choice((1, 7)), WRITE): 1,
            f"s_waitcnt vmcnt({generator.randrange(3)}) lgkmcnt({generator.randrange(3)})": 6,
            f"s_cbranch_scc1 {label}{generator.choice('bf')}; {label}: s_nop 0": 2,
        }
        return generator.choices(list(choices), list(choices.values()))[0]

    return "0: 1: 2: s_nop 0; " + "; ".join(line() for _ in range(14)) + "; 0: 1: 2: s_nop 0"


def outstanding_at(graph, load, use):
    """Whether one load, followed alone along every path, can be outstanding at an instruction."""
    block, position = graph.locate(load)
    work, seen = [(block, position + 1, Pending().after(block.body.instructions[position]))], set()
    while work:
        block, start, pending = work.pop()
        for address, instruction in list(block)[start:]:
            if address == use and pending.registers:
                return True
            if event := counter_event(instruction):
                pending = pending.counted(event._replace(filled=0), False)
        fresh = {(index, pending) for index in block.successors if pending.registers} - seen
        seen |= fresh
        work += [(graph.blocks[index], 0, pending) for index, _ in fresh]
    return False


def test_the_prefilter_and_the_search_for_loads_agree_with_the_flow_analysis():
    generator = random.Random(0)
    code = build_kernels([kernel(f"k{index}", random_program(generator)) for index in range(200)])
    program, clean = Program(code), 0
    for each in code.kernels:
        graph = program.graph(each)
        outstanding = program.outstanding(graph)
        early = {
            address: mask
            for block in graph.blocks
            for position, (address, instruction) in enumerate(block)
            if (mask := outstanding.before(block)[position].conflicts(instruction))
        }
        assert is_clean(program, graph) == (not early)
        clean += not early
        errors = [finding for finding in analyze(code, each.name).findings if finding.space == "register"]
        pairs = {tuple(access.offset for access in finding.accesses) for finding in errors}
        assert {use for _, use in pairs} == set(early)
        assert all(outstanding_at(graph, load, use) for load, use in pairs)
    assert 20 < clean < 180


@pytest.mark.parametrize(("tgsplit", "count", "errors"), [(1, 1, 0), (1, 2, 1), (0, 0, 1)])
def test_in_tgsplit_mode_flat_is_counted_in_order_on_vmcnt(tgsplit, count, errors):
    body = f"flat_load_dword v1, v[2:3]\nflat_load_dword v4, v[2:3]\ns_waitcnt vmcnt({count})\n{USE}"
    findings = ENGINE.analyze_static(
        AsmKernel(body, directives={"tg_split": tgsplit}).build(), EngineOptions()
    ).findings
    assert [each.accesses[0].instruction for each in findings] == ["flat_load_dword v1, v[2:3]"] * errors


@pytest.mark.parametrize(
    ("store", "mend", "options", "shape"),
    [
        (USE, VM0, {"directives": {"tg_split": 1}}, "split-barrier"),
        ("flat_store_dword v[2:3], v0", LGKM0, {"lds": 256}, "flat-across-barrier"),
    ],
)
def test_a_store_at_a_barrier_is_suspect_only_in_some_kernels(store, mend, options, shape):
    def shapes(wait, **options):
        code = AsmKernel(f"{store}\n{wait}\ns_barrier", **options).build()
        return [each.group.split()[1] for each in ENGINE.analyze_static(code, EngineOptions()).findings]

    assert (shapes("", **options), shapes(mend, **options), shapes("")) == ([shape], [], [])


@pytest.mark.parametrize(("wait", "gaps"), [("s_waitcnt vmcnt(0)", []), ("", [GapKind.INDEXED_REGISTERS])])
def test_an_index_that_may_reach_a_pending_load_is_a_gap(wait, gaps):
    indexed = "s_set_gpr_idx_on s2, gpr_idx(SRC0)\nv_mov_b32 v1, v4\ns_set_gpr_idx_off"
    code = AsmKernel(f"global_load_dword v6, v0, s[0:1]\n{wait}\n{indexed}").build()
    assert [gap.kind for gap in ENGINE.analyze_static(code, EngineOptions()).gaps] == gaps
