"""Which code a kernel reaches, and by which edges."""

from dataclasses import replace

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.flow import Exit, FlowError, Obstacle, Program, loops
from cdna.toolchain import compile_hip


def address_of(label, pair=4):
    return f"""
        s_getpc_b64 s[{pair}:{pair + 1}]
        s_add_u32 s{pair}, s{pair}, {label}@rel32@lo+4
        s_addc_u32 s{pair + 1}, s{pair + 1}, {label}@rel32@hi+12
    """


def function(name, body):
    return f".text\n.type {name},@function\n{name}:\n{body}\n.size {name}, . - {name}\n"


RETURN = "s_setpc_b64 s[30:31]"
CASES = "c0: s_endpgm\nc1: s_endpgm\nc2: s_endpgm\nunused: s_endpgm"
PRELOAD = {"user_sgpr_kernarg_preload_length": 1}
KERNELS = {
    "diamond": AsmKernel("s_cbranch_scc1 1f\ns_nop 1\ns_branch 2f\n.long -1\n1: s_nop 2\n2:"),
    "lookalike": AsmKernel("s_mov_b32 s0, 0xbf810000\nv_mov_b32 v0, 0xbf820005\ns_nop 3"),
    "preload": AsmKernel("s_branch 1f\n.p2align 8\n1: s_nop 7", args=("i32",), directives=PRELOAD),
    "far": AsmKernel(address_of("far_end") + "s_setpc_b64 s[4:5]\n.long -1\nfar_end:"),
    "twice": AsmKernel(
        address_of("leaf") + "s_swappc_b64 s[30:31], s[4:5]\ns_swappc_b64 s[30:31], s[4:5]",
        after=function("leaf", RETURN),
    ),
    "recursive": AsmKernel(
        "s_call_b64 s[30:31], again",
        after=function("again", f"s_cbranch_scc1 1f\ns_call_b64 s[30:31], again\n1: {RETURN}"),
    ),
    "tail": AsmKernel(
        "s_call_b64 s[30:31], hop", after=function("hop", address_of("leaf") + "s_setpc_b64 s[4:5]")
    ),
    "moved_link": AsmKernel(
        "s_call_b64 s[30:31], mover",
        after=function(
            "mover",
            "v_writelane_b32 v1, s30, 0\nv_writelane_b32 v1, s31, 1\n"
            "v_readlane_b32 s4, v1, 0\nv_readlane_b32 s5, v1, 1\ns_setpc_b64 s[4:5]",
        ),
    ),
    "no_return": AsmKernel("s_call_b64 s[30:31], stop\n.long -1", after=function("stop", "s_endpgm")),
    "pointer": AsmKernel("s_swappc_b64 s[30:31], s[0:1]"),
    "branch_table": AsmKernel(
        address_of("b0")
        + "s_and_b32 s6, s2, 1\ns_lshl_b32 s6, s6, 2\ns_add_u32 s4, s4, s6\ns_addc_u32 s5, s5, 0\n"
        + "s_setpc_b64 s[4:5]\nb0: s_endpgm\nb1: s_endpgm\n.long -1"
    ),
    "offset_table": AsmKernel(
        "s_cmp_gt_u32 s2, 2\ns_cbranch_scc1 c0\n"
        + address_of("offsets")
        + "s_lshl_b32 s6, s2, 2\ns_load_dword s6, s[4:5], s6\ns_waitcnt lgkmcnt(0)\n"
        + "s_add_u32 s4, s4, s6\ns_addc_u32 s5, s5, 0\ns_setpc_b64 s[4:5]\n"
        + f"offsets: .long c0 - offsets, c1 - offsets, c2 - offsets, unused - offsets\n{CASES}"
    ),
    "pointer_table": AsmKernel(
        address_of("pointers")
        + "s_load_dwordx2 s[4:5], s[4:5], s2\ns_waitcnt lgkmcnt(0)\ns_setpc_b64 s[4:5]\np0: s_endpgm\np1:",
        after='.section .data.rel.ro,"aw"\n.p2align 3\npointers: .quad p0, p1, 0, diamond',
    ),
    "nested": AsmKernel("1: s_nop 0\n2: s_cbranch_scc1 2b\ns_cbranch_vccz 1b"),
    "irreducible": AsmKernel("s_cbranch_scc1 2f\n1: s_nop 0\n2: s_cbranch_vccz 1b"),
    "bare_pc": AsmKernel("s_getpc_b64 s[4:5]\nv_mov_b32 v0, s4"),
    "middle": AsmKernel("s_cbranch_scc1 1\ns_mov_b32 s0, 0xbf800001"),
    "middle_backwards": AsmKernel("s_mov_b32 s0, 0xbf800001\ns_cbranch_scc1 -2"),
    "garbage": AsmKernel("s_nop 0\n.long -1"),
    "outside": AsmKernel("s_branch 30000"),
    "unknown": AsmKernel("s_setpc_b64 s[0:1]"),
    "unbounded": AsmKernel(
        address_of("b0") + "s_add_u32 s4, s4, s2\ns_addc_u32 s5, s5, 0\ns_setpc_b64 s[4:5]"
    ),
    "endless": AsmKernel("v_mov_b32 v0, 0", end=False),
    "empty": AsmKernel("", end=False),
}


@pytest.fixture(scope="module")
def program():
    return Program(build_kernels([replace(kernel, name=name) for name, kernel in KERNELS.items()]))


def graph_of(program, name):
    return program.graph(program.code.kernel(name))


def at(program, *labels):
    return tuple(program.code.symbol(label).address for label in labels)


def leaving(graph, exit):
    return [block for block in graph.blocks if block.exit is exit]


def test_blocks_and_edges_skip_data(program):
    graph = graph_of(program, "diamond")
    assert [block.successors for block in graph.blocks] == [(2, 1), (3,), (3,), ()]
    assert graph.blocks[3].predecessors == (1, 2)
    assert graph.locate(graph.blocks[1].last) == (graph.blocks[1], 1)
    with pytest.raises(KeyError):
        graph.locate(graph.blocks[1].end)


def test_literals_that_look_like_branches(program):
    mnemonics = [instruction.mnemonic for _, instruction in graph_of(program, "lookalike")]
    assert mnemonics == ["s_mov_b32", "v_mov_b32", "s_nop", "s_endpgm"]


def test_preload_has_a_second_entry(program):
    graph = graph_of(program, "preload")
    assert [graph.blocks[entry].address - graph.kernel.entry for entry in graph.entries] == [0, 256]


def test_long_branch(program):
    graph = graph_of(program, "far")
    (reference,) = graph.references
    assert graph.blocks[0].targets == (reference.target,) == at(program, "far_end")
    assert (reference.low, reference.high) == (reference.address + 4, reference.address + 12)
    assert graph_of(program, "bare_pc").references[0].target is None


def test_a_return_leads_behind_each_call_and_makes_no_loop(program):
    graph = graph_of(program, "twice")
    assert graph.functions == set(at(program, "leaf"))
    assert leaving(graph, Exit.RETURN)[0].successors == (1, 2)
    assert loops(graph) == ()


@pytest.mark.parametrize("name", ["recursive", "tail", "moved_link"])
def test_calls_come_back(program, name):
    graph = graph_of(program, name)
    (returning,) = leaving(graph, Exit.RETURN)
    assert leaving(graph, Exit.END)[0].index in returning.successors


def test_nothing_is_decoded_behind_a_call_that_never_returns(program):
    assert [block.exit for block in graph_of(program, "no_return").blocks] == [Exit.CALL, Exit.END]


def test_an_unknown_pointer_may_call_any_function_or_stored_label(program):
    callees = at(program, "leaf", "again", "hop", "mover", "stop", "p0", "p1")
    assert graph_of(program, "pointer").functions == set(callees)


@pytest.mark.parametrize(
    ("name", "labels"), [("branch_table", "b0 b1"), ("offset_table", "c0 c1 c2"), ("pointer_table", "p0 p1")]
)
def test_jump_tables(program, name, labels):
    (jump,) = leaving(graph_of(program, name), Exit.JUMP)
    assert jump.targets == at(program, *labels.split())


def test_loops(program):
    outer, inner = loops(graph_of(program, "nested"))
    assert (outer.blocks, outer.headers, outer.exits, outer.depth) == ({0, 1, 2}, (0,), ((2, 3),), 1)
    assert (inner.blocks, inner.depth) == ({1}, 2)
    (irreducible,) = loops(graph_of(program, "irreducible"))
    assert irreducible.headers == (1, 2)


@pytest.mark.parametrize(
    ("name", "obstacle"),
    [
        ("middle", Obstacle.MID_INSTRUCTION),
        ("middle_backwards", Obstacle.MID_INSTRUCTION),
        ("garbage", Obstacle.UNDECODABLE),
        ("outside", Obstacle.OUTSIDE_CODE),
        ("unknown", Obstacle.UNKNOWN_JUMP),
        ("unbounded", Obstacle.UNKNOWN_JUMP),
        ("endless", Obstacle.RUNS_OFF_END),
    ],
)
def test_refusals(program, name, obstacle):
    with pytest.raises(FlowError) as refusal:
        graph_of(program, name)
    assert refusal.value.obstacle is obstacle


def test_an_empty_kernel_at_the_end_has_no_blocks(program):
    assert graph_of(program, "empty").blocks == ()


COMPILED = """
#define DEVICE __attribute__((device, noinline))
struct Shape { DEVICE virtual int area(int) { return 0; } };
struct Square : Shape { DEVICE int area(int side) override { return side * side; } };
DEVICE int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
DEVICE int apply(int (*function)(int), int n) { return function(n); }
extern "C" __attribute__((global)) void main_kernel(int* out, Shape* shape) {
    Square square;
    out[0] = apply(fibonacci, out[1]) + (out[2] ? shape : &square)->area(out[3]);
    if (out[4]) __builtin_trap();
}
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_compiled_calls(level):
    code = compile_hip(COMPILED, flags=[level])
    graph = Program(code).graph(code.kernel("main_kernel"))
    reached = " ".join({code.function_at(block.address).name for block in graph.blocks})
    assert all(name in reached for name in ("fibonacci", "apply", "area"))
    assert leaving(graph, Exit.RETURN) and all(block.successors for block in leaving(graph, Exit.RETURN))
