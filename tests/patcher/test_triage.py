import io
import json
import os
import pty
import subprocess
import sys
import termios
import zipfile
from pathlib import Path

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.toolchain import assemble, compile_file, compile_hip
from patcher import listing
from patcher.outcome import Outcome, PatchRequest
from patcher.transaction import apply, attempt
from quarantine.cli import app
from quarantine.entry import EntryState, Failure
from quarantine.store import QuarantineStore, StoreError
from tests.cdna.codeobject.test_code import SOURCE
from tests.cdna.codeobject.test_containers import bundle
from tests.patcher.misbehaving import Misbehaving
from tests.patcher.test_transaction import BODY, kernel
from wavesan_support.commandline import invoke

FILLER = "v_add_u32 v1, v0, v0\ns_mov_b32 s5, 0x12345\n" * 6
BUGGY = Misbehaving("raise", ("s_sleep", "v_not_b32"))


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "quarantine"))
    package = tmp_path / "site/misbehaving-1.dist-info"
    package.mkdir(parents=True)
    (package / "entry_points.txt").write_text(
        "[wavesan.edits]\nmisbehaving = tests.patcher.misbehaving:named"
    )
    monkeypatch.syspath_prepend(package.parent)
    return QuarantineStore()


@pytest.fixture
def run(capsys):
    def run(line, code=0):
        assert invoke(app, line.split(), "quarantine", (StoreError,)) == code
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in line else out

    return run


def fail(data, engine="record-replay"):
    Path("in").write_bytes(data)
    return apply(Path("in"), Path("out"), PatchRequest(engine, fail_closed=True)).quarantine


def texts(data):
    code = CodeObject(data)
    return [[each.text for _, each in listing.instructions_at(code, kernel.entry)] for kernel in code.kernels]


def test_a_crash_shrinks_to_the_instructions_that_cause_it(run, store):
    guilty = f"{FILLER}top: s_sleep 1\n{FILLER}s_cbranch_scc1 top\nv_not_b32 v1, v0\n{FILLER}"
    kernels = [
        AsmKernel(guilty if index == 3 else FILLER, name=f"k{index}", args=["ptr"]) for index in range(6)
    ]
    original = bundle({"gfx90a": b"other", "gfx950": build_kernels(kernels).data})
    name = fail(original, BUGGY)
    assert run(f"replay {name} --json", 3)["reproduced"]
    assert run(f"minimize {name} --json")["after"].startswith("1 kernel, 3 instructions")
    entry = store.find(name)
    assert texts(store.case(entry, entry.minimized).data) == [
        ["s_sleep 1", "v_not_b32_e32 v1, v0", "s_endpgm"]
    ]
    assert store.case(entry).data == original
    assert run(f"replay {name} --minimized --json", 3)["reproduced"]

    run(f"export {name} -o case.s")
    assert "// expect patcher: handled\n" in Path("case.s").read_text()
    assert "// launch: --grid 1 --block 64 --arg u32[4096]=0\n" in Path("case.s").read_text()
    assert (
        attempt(listing.case_input(compile_file(Path("case.s"))), PatchRequest(BUGGY)).outcome
        is Outcome.ABORTED
    )
    with zipfile.ZipFile(run(f"export {name} --json")["file"]) as report:
        assert len(texts(report.read("input.bin"))) == 1
        assert b"planted" in report.read("log.txt")


def test_a_malformed_file_shrinks_and_exports_as_bytes(run, store):
    name = fail(kernel()[:54] + b"\x07" + kernel()[55:])
    assert run(f"minimize {name} --json")["after"] == "64 bytes"
    built = compile_file(Path(run(f"export {name} --case --json")["file"]))
    assert "e_phentsize" in attempt(listing.case_input(built), PatchRequest()).reason


def test_show_marks_the_site(run):
    name = fail(kernel(body=f"{BODY}\n.long 0xffffffff"))
    marked = [line for line in run(f"show {name[:5]}").splitlines() if line.startswith("  >")]
    assert len(marked) == 1 and "0xffffffff" in marked[0] and "kernel.s:" in marked[0]
    shown = run(f"show {fail(kernel(), Misbehaving('corrupt'))}")
    assert "s_barrier" in shown.partition("In the rejected output")[0] and "In the rejected output" in shown


def test_a_listing_builds_the_same_kernel():
    code = compile_hip(SOURCE + "__global__ void loop(int *p) { while (*p) p += *p; *p = 1; }")
    for kernel_ in code.select(["loop", "plain"]):
        again = assemble(listing.source(code, [kernel_]))
        [rebuilt] = again.kernels
        size = code.function_at(kernel_.entry).size
        assert again.read(rebuilt.entry, size) == code.read(kernel_.entry, size)
        assert (rebuilt.metadata, rebuilt.descriptor.encode()[24:]) == (
            kernel_.metadata,
            kernel_.descriptor.encode()[24:],
        )


def test_list_resolve_and_a_failure_that_has_gone(run, store):
    assert run("list --json")["entries"] == [] and "empty" in run("list")
    name = fail(kernel()[:200])
    assert fail(kernel()[:210]) == name
    assert [
        (each["id"], each["outcome"], each["count"], each["state"]) for each in run("list --json")["entries"]
    ] == [(name, "malformed", 2, "open")]
    for words, state in [
        ("", "fixed"),
        ("Expected", "expected"),
        ("--as duplicate", "duplicate"),
        ("open", "open"),
    ]:
        assert run(f"resolve {name} {words} --json")["state"] == state
    gone = store.record("patcher", Failure("aborted", "It crashed.", "crash"), kernel(), {}).id
    assert "no longer" in run(f"replay {gone}") and "no longer" in run(f"minimize {gone}")
    assert run(f"show {gone} --json")["sample"]["input"]["size"] == len(kernel())


def test_wrong_usage(run, store):
    name = fail(b"text")
    Path("mine").write_text("mine")
    foreign = store.record("absent", Failure("aborted", "", ""), b"", {}).id
    lines = ["show zz", "show ../..", f"resolve {name} sorted", f"export {name} -o mine", f"replay {foreign}"]
    for line in [*lines, f"replay {name} --minimized"]:
        assert run(f"{line} --json", 2)["error"]
    assert Path("mine").read_text() == "mine"


def test_review_reads_lines_from_a_pipe(run, store, monkeypatch):
    names = [fail(b"text"), fail(kernel()[:20]), fail(kernel(), Misbehaving("raise"))]
    monkeypatch.setattr(sys, "stdin", io.StringIO("log\nwhat\nx\nfixed\n\nm\ns\n"))
    out = run("review")
    assert "Traceback" in out and "letters in brackets" in out and "2 entries still open" in out
    assert [store.find(name).state for name in names] == [EntryState.OPEN, EntryState.OPEN, EntryState.FIXED]
    assert store.find(names[1]).minimized


def test_review_takes_single_keys_and_restores_the_terminal(store):
    names = [fail(b"text"), fail(kernel()[:200])]
    ours, theirs = pty.openpty()
    settings = termios.tcgetattr(theirs)
    command = [sys.executable, "-c", "from quarantine.cli import main; main()", "review"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        # The arrow key ends in D, which must not mean "duplicate".
        for key in (b"\x1b[D", b"e", b"q"):
            screen = b""
            while not screen.endswith(b"[q]uit > "):
                screen += (chunk := os.read(process.stdout.fileno(), 4096))
                assert chunk
            os.write(ours, key)
        assert b"1 entry still open" in process.stdout.read()
    assert termios.tcgetattr(theirs) == settings
    assert [store.find(name).state for name in names] == [EntryState.OPEN, EntryState.EXPECTED]
    os.close(ours)
    os.close(theirs)
