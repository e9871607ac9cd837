"""Each fault is what its name says, in the bytes and on the emulator."""

import json
import struct
from random import Random

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from cdna.flow import Program
from engines.sites import discover
from fuzz.faults.catalogue import InjectedFault
from fuzz.faults.cli import inject as command
from fuzz.faults.mutants import Injection, find_mutants
from patcher.manifest import read_manifest
from patcher.rewrite import rewrite
from patcher.validate import validate
from tests.cdna.emulator.harness import build, descriptor
from tests.engines.checkers.launching import findings
from wavesan_support.commandline import invoke, new_app

LOCKED = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_waitcnt lgkmcnt(0)
    ds_write_b32 v0, v0 offset:65532
    s_barrier
    ds_read2_b32 v[2:3], v0 offset1:2
    s_waitcnt vmcnt(0) lgkmcnt(0)
    1: global_atomic_cmpswap v1, v0, v[2:3], s[4:5] sc0
    s_cbranch_vccz 1b
    buffer_inv sc1
    global_load_dword v1, v0, s[4:5] sc0 sc1
    s_load_dword s6, s[4:5], 8 glc
    buffer_wbl2 sc1
    global_atomic_add v0, v1, s[4:5]
    ds_and_b32 v0, v1
    s_nop 1
    buffer_store_dword v0, v1, s[4:7], 0 offen
    global_atomic_swap v0, v1, s[4:5]
    ds_bpermute_b32 v1, v0, v0
"""
CAS = "global_atomic_cmpswap v1, v0, v[2:3], s[4:5] sc0"
ADD = "global_atomic_add v0, v1, s[4:5]"
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
WRITE, READ = "ds_write_b32 v0, v0 offset:65532", "ds_read2_b32 v[2:3], v0 offset1:2"
LOAD, SCALAR = "global_load_dword v1, v0, s[4:5] sc0 sc1", "s_load_dword s6, s[4:5], 0x8 glc"

# Each takes its data from v[4:7] or s[12:15] and returns into v[4:5] or s[12:13].
ATOMICS = [
    *(
        f"global_atomic_{each} v4, v0, v4, s[8:9] sc0"
        for each in ("add", "sub", "smin", "umax", "inc", "dec")
    ),
    *(f"global_atomic_{each} v4, v0, v4, s[8:9] sc0" for each in ("add_f32", "pk_add_f16", "pk_add_bf16")),
    *(
        f"global_atomic_{each} v[4:5], v0, v[4:5], s[8:9] sc0"
        for each in ("add_x2", "sub_x2", "xor_x2", "max_f64")
    ),
    "global_atomic_or v0, v4, s[8:9]",
    "flat_atomic_swap v4, v[2:3], v4 sc0",
    "buffer_atomic_and v4, v0, s[8:11], 0 offen sc0",
    "ds_add_rtn_u32 v4, v0, v4",
    "ds_min_f32 v0, v4",
    "s_atomic_add s12, s[8:9], 0 glc",
    "s_atomic_inc s12, s[8:9], 0 glc",
]
EXCHANGES = [
    "global_atomic_cmpswap v4, v0, v[4:5], s[8:9] sc0",
    "global_atomic_cmpswap_x2 v[4:5], v0, v[4:7], s[8:9] sc0",
    "buffer_atomic_cmpswap v[4:5], v0, s[8:11], 0 offen sc0",
    "ds_cmpst_rtn_b32 v4, v0, v5, v4",
    "s_atomic_cmpswap s[12:13], s[8:9], 0 glc",
]
MATCHING = struct.pack("<8I", 7, 7, 0, 0, 9, 7, 7, 7)
# The buffer has the word at 0, the data at 16, the results at 32 and 40, and the word of LDS at 48.
AROUND = """
    s_load_dwordx2 s[8:9], s[0:1], 0
    s_mov_b32 s10, 64
    s_mov_b32 s11, 0x20000
    s_waitcnt lgkmcnt(0)
    v_mov_b64 v[2:3], s[8:9]
    s_load_dwordx4 s[12:15], s[8:9], 16
    global_load_dwordx4 v[4:7], v0, s[8:9] offset:16
    global_load_dword v8, v0, s[8:9]
    s_waitcnt vmcnt(0) lgkmcnt(0)
    ds_write_b32 v0, v8
    {}
    s_waitcnt vmcnt(0) lgkmcnt(0)
    ds_read_b32 v8, v0
    v_mov_b64 v[6:7], s[12:13]
    s_waitcnt lgkmcnt(0)
    global_store_dwordx4 v0, v[4:7], s[8:9] offset:32
    global_store_dword v0, v8, s[8:9] offset:48
"""


@pytest.fixture(scope="module")
def locked():
    return build_kernels([AsmKernel(LOCKED, name="locked", args=("ptr",)), AsmKernel("s_setpc_b64 s[0:1]")])


@pytest.fixture(scope="module")
def atomics():
    texts = enumerate(ATOMICS + EXCHANGES)
    return build_kernels([AsmKernel(AROUND.format(text), f"k{n}", ("ptr",), lds=8) for n, text in texts])


def mutated(code, mutant):
    data = rewrite(code, Injection(mutant.id), [mutant.kernel]).data
    assert validate(code.data, data) == []
    return CodeObject(data)


def listing(code):
    texts = (each.text for _, each in Program(code).graph(code.kernel("locked")))
    return "; ".join(text for text in texts if not text.startswith(("s_nop", "s_cbranch")))


@pytest.mark.parametrize(
    ("fault", "instruction", "old", "new"),
    [
        (InjectedFault.BARRIER_DROPPED, "s_barrier", "s_barrier; ", ""),
        (InjectedFault.BARRIER_EARLY, "s_barrier", f"{WRITE}; s_barrier", f"s_barrier; {WRITE}"),
        (InjectedFault.BARRIER_LATE, "s_barrier", f"s_barrier; {READ}", f"{READ}; s_barrier"),
        (InjectedFault.WAIT_DROPPED, WAIT, f"{WAIT}; ", ""),
        (InjectedFault.VMCNT_OFF_BY_ONE, WAIT, WAIT, "s_waitcnt vmcnt(1) lgkmcnt(0)"),
        (InjectedFault.LGKMCNT_OFF_BY_ONE, WAIT, WAIT, "s_waitcnt vmcnt(0) lgkmcnt(1)"),
        (InjectedFault.WRONG_DATA_ADDRESS, WRITE, "65532", "65528"),
        (InjectedFault.WRONG_DATA_ADDRESS, READ, "offset1:2", "offset1:3"),
        (InjectedFault.WRONG_FLAG_ADDRESS, ADD, ADD, f"{ADD} offset:4"),
        (InjectedFault.WRONG_FLAG_ADDRESS, SCALAR, "0x8 glc", "0xc glc"),
        (InjectedFault.SCOPE_NARROWED, LOAD, "sc0 sc1", "sc0"),
        (InjectedFault.SCOPE_NARROWED, SCALAR, " glc", ""),
        (InjectedFault.SCOPE_NARROWED, "buffer_inv sc1", "inv sc1", "inv sc0"),
        (InjectedFault.RELEASE_DROPPED, "buffer_wbl2 sc1", "buffer_wbl2 sc1; ", ""),
        (
            InjectedFault.RELEASE_MISPLACED,
            "buffer_wbl2 sc1",
            f"buffer_wbl2 sc1; {ADD}",
            f"{ADD}; buffer_wbl2 sc1",
        ),
        (InjectedFault.ACQUIRE_DROPPED, "buffer_inv sc1", "buffer_inv sc1; ", ""),
        (
            InjectedFault.ACQUIRE_MISPLACED,
            "buffer_inv sc1",
            f"{CAS}; buffer_inv sc1",
            f"buffer_inv sc1; {CAS}",
        ),
        (InjectedFault.WRONG_RMW, ADD, "atomic_add", "atomic_sub"),
        (InjectedFault.WRONG_BITWISE, "ds_and_b32 v0, v1", "ds_and", "ds_or"),
    ],
)
def test_a_mutant_has_its_one_edit(locked, fault, instruction, old, new):
    (mutant,) = (
        each for each in find_mutants(locked, faults=[fault]).mutants if each.instruction == instruction
    )
    assert listing(mutated(locked, mutant)) == listing(locked).replace(old, new) != listing(locked)


def test_every_fault_is_listed_with_an_id_of_its_own(locked):
    survey = find_mutants(locked)
    assert {each.fault for each in survey.mutants} == set(InjectedFault)
    assert len({each.id for each in survey.mutants}) == len(survey.mutants)
    assert [name for name, _ in survey.skipped] == ["kernel"]
    assert locked.kernel("locked").entry not in {each.offset for each in survey.mutants}


def outcome(code, name, contents):
    """The buffer after one work-item has run."""
    device = Emulator()
    buffer = device.allocate(64)
    device.write(buffer.address, contents)
    launch = Launch(code.kernel(name), (1, 1, 1), (1, 1, 1), struct.pack("<Q", buffer.address))
    execution = device.dispatch(device.load(code), launch, Schedule())
    assert execution.finished and not execution.faults
    return device.read(buffer.address, 64)


def atomic_mutant(atomics, text, *faults):
    name = f"k{(ATOMICS + EXCHANGES).index(text)}"
    (mutant,) = find_mutants(atomics, [name], faults).mutants
    return name, mutated(atomics, mutant)


def samples():
    """Finite in every float format. In the last, the word equals each comparand."""
    generator = Random(0)
    return [*(bytes(each & 0xBF for each in generator.randbytes(32)) for _ in range(4)), MATCHING]


@pytest.mark.parametrize("text", ATOMICS + EXCHANGES)
def test_a_split_atomic_computes_the_same_for_one_work_item(atomics, text):
    name, split = atomic_mutant(atomics, text, InjectedFault.ATOMIC_SPLIT)
    assert text.split()[0] not in {each.mnemonic for _, each in Program(split).graph(split.kernel(name))}
    for contents in samples():
        assert outcome(split, name, contents) == outcome(atomics, name, contents)


@pytest.mark.parametrize("text", [each for each in ATOMICS + EXCHANGES if each.startswith("global")][::4])
def test_a_volatile_split_computes_the_same_and_is_seen_as_volatile_data(atomics, text):
    name, split = atomic_mutant(atomics, text, InjectedFault.ATOMIC_VOLATILE)
    assert len(discover(split, split.kernel(name)).volatile) == 2
    assert outcome(split, name, MATCHING) == outcome(atomics, name, MATCHING)


@pytest.mark.parametrize("text", ATOMICS)
def test_a_wrong_operation_computes_something_else(atomics, text):
    name, wrong = atomic_mutant(atomics, text, InjectedFault.WRONG_RMW, InjectedFault.WRONG_BITWISE)
    assert any(outcome(wrong, name, each) != outcome(atomics, name, each) for each in samples())


@pytest.mark.parametrize("text", EXCHANGES)
def test_exchanges(atomics, text):
    word = 48 if text.startswith("ds_") else 0
    result = 40 if text.startswith("s_") else 32
    name, failing = atomic_mutant(atomics, text, InjectedFault.CAS_FAILS)
    assert outcome(atomics, name, MATCHING)[word] == 9
    assert outcome(failing, name, MATCHING)[word] == 7
    _, ignored = atomic_mutant(atomics, text, InjectedFault.CAS_IGNORED)
    taken = b"\1" + MATCHING[1:]
    assert outcome(atomics, name, taken)[result] == 1
    assert outcome(ignored, name, taken)[result] == 7


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, locked):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "quarantine"))
    (tmp_path / "in.hsaco").write_bytes(locked.data)
    (tmp_path / "text").write_text("text")
    app = new_app("")
    app.command()(command)

    def call(line):
        code = invoke(app, [*line.split(), "--json"], "fuzz")
        return code, json.loads(capsys.readouterr().out)

    return call


def test_the_command_lists_and_makes_mutants(run, tmp_path, locked):
    code, document = run("in.hsaco --list --fault barrier-dropped --kernel lock*")
    (mutant,) = document["mutants"]
    assert (code, mutant["fault"], mutant["kernel"]) == (0, "barrier-dropped", "locked")
    code, document = run(f"in.hsaco --mutant {mutant['id']} -o out.hsaco")
    data = (tmp_path / "out.hsaco").read_bytes()
    assert (code, document["outcome"], validate(locked.data, data)) == (0, "modified", [])
    assert read_manifest(data).mutant and mutant["id"] in read_manifest(data).engine
    assert run("out.hsaco --list")[0] == 2


@pytest.mark.parametrize(
    "line",
    [
        "in.hsaco",
        "in.hsaco --list -o out",
        "in.hsaco --mutant nonsense -o out",
        "in.hsaco --list --fault nonsense",
        "in.hsaco --list --kernel nonsense",
        "absent --list",
    ],
)
def test_wrong_usage_gets_one_sentence(run, line):
    code, document = run(line)
    assert code == 2 and document["error"].endswith(".")


def test_a_file_that_is_no_object(run):
    code, document = run("text --list")
    assert (code, document["outcome"]) == (3, "malformed")


SOUND = """
    ds_write_b32 v2, v1
    s_waitcnt lgkmcnt(0)
    s_barrier
    ds_read_b32 v3, v2
    buffer_load_dword v4, v2, s[16:19], 0 offen
    s_waitcnt vmcnt(0) lgkmcnt(0)
    s_barrier
    v_add_u32 v3, v3, v4
    s_nop 1
    v_mov_b32_dpp v3, v3 row_shr:1
    global_store_dword v2, v3, s[8:9]
"""


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (InjectedFault.BARRIER_SKIPPED, "divergent-barrier"),
        (InjectedFault.NOP_SHORTENED, "wait-state"),
        (InjectedFault.LDS_OVERRUN, "out-of-bounds"),
        (InjectedFault.NEGATIVE_BUFFER_OFFSET, "out-of-bounds"),
        (InjectedFault.POINTER_OVERRUN, "out-of-bounds"),
    ],
)
def test_exact_finds_a_fault_of_its_kind_in_each_mutant(fault, kind):
    def kinds(code):
        device = Emulator()
        buffers = [device.allocate(512) for _ in range(3)]
        return {each.kind for each in findings(code, code.kernels[0].name, device, *buffers, block=128)}

    code = build(descriptor(512) + SOUND, lds=512)
    mutant = find_mutants(code, faults=[fault]).mutants[0]
    assert kinds(code) == set() and kind in kinds(mutated(code, mutant))
