"""A short seeded pass of each target. tests/long/test_fuzz_targets.py has atheris find planted bugs."""

import json
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from cdna import isa
from cdna.asmkernel import AsmKernel
from cdna.codeobject import CodeObject
from cdna.toolchain import compile_file
from fuzz.cli import app
from fuzz.targets import snippets
from fuzz.targets.programs import change_instructions
from fuzz.targets.target import GUIDES, check_case, load_target
from patcher import listing
from patcher.plan.register_pool import RegisterPool
from quarantine import triage
from quarantine.entry import EntryState, FailureCase
from quarantine.store import QuarantineStore
from tests.fuzz.targets import planted
from wavesan_support import bounded
from wavesan_support.commandline import invoke

RUNS = {"patcher": 30, "decoder": 1000, "containers": 400, "trace": 100, "recipe": 200}


@pytest.mark.parametrize("name", GUIDES)
def test_a_seeded_pass_finds_nothing_and_mostly_gets_through(name):
    target, chance = load_target(name), Random(1)
    pool, stages = list(target.seeds()), Counter()
    for _ in range(RUNS[name]):
        data = target.mutate(chance.choice(pool), chance)
        judgement = check_case(name, target.unpack(data))
        assert judgement.failure is None, judgement.log
        stages[judgement.stage] += 1
        if judgement.stage == target.STAGES[-1]:
            pool.append(data)
    assert stages[target.STAGES[-1]] > RUNS[name] / 3


@pytest.mark.parametrize("name", GUIDES)
def test_any_bytes_can_be_mutated_and_checked(name):
    target, chance = load_target(name), Random(2)
    for data in (b"", b"\0", chance.randbytes(50)):
        assert check_case(name, target.unpack(data)).failure is None
        assert isinstance(target.mutate(data, chance), bytes)


def test_compiled_programs_are_patched_and_a_refusal_of_one_is_a_finding(monkeypatch):
    target = load_target("patcher")
    cases = [target.unpack(bytes([seed, 0, 0, 0]) + b"HIP seed" + bytes([seed])) for seed in range(6)]
    assert [check_case("patcher", case).failure for case in cases] == [None] * len(cases)
    monkeypatch.setattr(RegisterPool, "take", lambda *arguments, **options: None)
    monkeypatch.setattr(RegisterPool, "victim", lambda *arguments: None)
    assert check_case("patcher", cases[0]).failure.cause == "no-register-to-spill"


def test_every_snippet_assembles():
    chance = Random(3)
    texts = {snippets.snippet(chance) for _ in range(600)}
    assert all(isa.assemble_lines(target, text) for text in texts for target in isa.TARGETS.values())


def test_branches_keep_their_targets_when_code_moves():
    body = (
        "s_cbranch_scc1 far\n"
        + "s_mov_b32 s0, 1\n" * 8
        + "far: s_sleep 77\ns_endpgm\n.fill 40, 4, 0xbf800000"
    )
    code, chance, moved = AsmKernel(body, end=False).build(), Random(4), Counter()
    for _ in range(60):
        changed = CodeObject(change_instructions(code, chance))
        listed = dict(listing.instructions_at(changed, code.kernels[0].entry))
        (start, first), *_ = listed.items()
        if first.mnemonic == "s_cbranch_scc1" and first.displacement != 32:
            moved[getattr(listed.get(start + 4 + first.displacement), "text", None)] += 1
    assert moved.total() > 10 and moved["s_sleep 0x4d"] >= 0.9 * moved.total()


def kernel_case(body, **directives):
    store = "s_load_dwordx2 s[4:5], s[0:1], 0\ns_waitcnt lgkmcnt(0)\nv_lshlrev_b32 v1, 2, v0\n"
    store += "global_store_dword v1, v2, s[4:5]\ns_endpgm"
    code = AsmKernel(f"{body}\n{store}\nout: s_trap 2", args=["ptr"], directives=directives).build()
    return FailureCase(code.data, {"engine": "record-replay", "force": None, "launch": 0})


@pytest.mark.parametrize("bug", planted.BUGS)
def test_the_check_sees_each_planted_bug(bug, monkeypatch):
    case = kernel_case("v_mov_b32 v2, 0x12345\ns_cbranch_execz out", float_round_mode_32=1)
    assert check_case("patcher", case).stage == "compared on the emulator"
    outcome, words = bug(monkeypatch.setattr)
    failure = check_case("patcher", case).failure
    assert failure.outcome == outcome and words in failure.cause


@pytest.mark.parametrize("body", ["", "s_getpc_b64 s[6:7]\nv_mov_b32 v2, s6", "v_mov_b32 v2, s0"])
def test_results_made_of_garbage_or_addresses_are_no_finding(body):
    assert check_case("patcher", kernel_case(body)).failure is None


@pytest.fixture
def fuzz(tmp_path, monkeypatch, capsys):
    pytest.importorskip("atheris")
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "quarantine"))

    def run(*options):
        code = invoke(app, ["run", *options, "--corpus", str(tmp_path / "corpus"), "--json"], "fuzz")
        return code, json.loads(capsys.readouterr().out)

    return run


def plant_in_children(folder, monkeypatch, text):
    """Has every Python process that we start run `text` first."""
    (folder / "planted").mkdir()
    (folder / "planted/sitecustomize.py").write_text(text)
    monkeypatch.syspath_prepend(folder / "planted")
    monkeypatch.setenv("PYTHONPATH", f"{folder / 'planted'}:{Path(__file__).parents[3]}")


def test_atheris_grows_a_corpus_and_quarantines_what_it_finds(fuzz, tmp_path, monkeypatch):
    # zipfile is outside our code, so it can be changed before atheris instruments the rest.
    bug = "import zipfile\nzipfile._EndRecData = lambda file: {}['planted']\n"
    plant_in_children(tmp_path, monkeypatch, bug)
    with bounded.Worker() as fresh:
        monkeypatch.setattr(bounded, "call", fresh.call)
        code, document = fuzz("containers", "--runs", "200", "--seed", "1", "--seconds", "600")
    assert (code, document["executions"]) == (1, 200)
    assert document["edges"] > 200 and document["corpus_inputs"] > 20
    store = QuarantineStore()
    [entry] = store.entries()
    assert [each["id"] for each in document["findings"]] == [entry.id] and entry.state is EntryState.OPEN
    assert store.case(entry, entry.minimized).data == b"PK\x03\x04"
    built = compile_file(triage.export(store, entry, tmp_path, regression=True))
    assert listing.case_input(built) == b"PK\x03\x04"


def test_wrong_usage(fuzz):
    assert [fuzz(*line.split())[0] for line in ("patcher --seconds 0", "nothing", "trace --runs 0")] == [
        2,
        2,
        2,
    ]
