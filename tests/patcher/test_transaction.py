import errno
import itertools
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.codeobject.containers import load
from patcher import cache
from patcher.compare import compare
from patcher.manifest import read_manifest
from patcher.outcome import Outcome, PatchRequest, RequestError
from patcher.transaction import apply, patch
from quarantine.store import QuarantineStore
from tests.cdna.codeobject.test_containers import PACKINGS, bundle, host_binary
from tests.patcher.misbehaving import Misbehaving
from wavesan_support import bounded
from wavesan_support.sources import SourceHash

BODY = "ds_write_b32 v0, v0\ns_waitcnt lgkmcnt(0)\ns_barrier"
GOOD = PatchRequest(Misbehaving())
BEFORE = b"what OUT was"


def kernel(name="k", body=BODY, target="gfx950"):
    return AsmKernel(body, name=name, lds=4096).build(target).data


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path_factory.mktemp("quarantine")))
    return QuarantineStore()


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").write_bytes(kernel())
    (tmp_path / "out").write_bytes(BEFORE)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def valid(original, patched):
    return compare(original, patched, reporter=bounded.Reporter())["valid"]


def contents(path):
    return {each.name: each.read_bytes() for each in path.iterdir()} if path.is_dir() else path.read_bytes()


def test_modified_and_unchanged(source, out, store):
    out.chmod(0o640)
    result = apply(source, out, GOOD)
    assert (result.outcome, result.quarantine) == (Outcome.MODIFIED, None)
    assert [(each.name, each.sites, each.patched) for each in result.kernels] == [("k", 1, 1)]
    assert valid(source, out) and read_manifest(out.read_bytes()).engine == "misbehaving"
    assert out.stat().st_mode & 0o777 == 0o640
    assert apply(out, source, GOOD).outcome is Outcome.UNSUPPORTED
    source.write_bytes(kernel(body="s_nop 0"))
    assert apply(source, out, GOOD).outcome is Outcome.UNCHANGED
    assert out.read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    ("how", "outcome", "words"),
    [
        ("refuse", Outcome.UNSUPPORTED, "too hard"),
        ("corrupt", Outcome.INVALID, "failed validation"),
        ("raise", Outcome.ABORTED, "KeyError"),
        ("hang", Outcome.ABORTED, "within 0.3 seconds"),
        ("crash", Outcome.ABORTED, "SIGSEGV"),
        ("", Outcome.MALFORMED, "truncated"),
    ],
)
def test_a_failure_leaves_only_a_quarantine_entry(source, out, store, how, outcome, words):
    data = kernel() if how else kernel()[:-1]
    source.write_bytes(data)
    result = apply(source, out, PatchRequest(Misbehaving(how), seconds=0.3 if how == "hang" else None))
    assert result.outcome is outcome and words in result.reason
    assert not any(each.patched for each in result.kernels)
    assert contents(source.parent) == {"in": data, "out": BEFORE}
    [entry] = store.entries()
    assert (entry.id, store.case(entry).data) == (result.quarantine, data)
    assert (entry.sample.output is not None) == (how == "corrupt")
    assert ("misbehaving.py" in entry.sample.log) == (how in ("raise", "crash"))


def test_damage_that_only_the_second_reader_sees_is_not_our_bug():
    data = kernel()
    buckets = CodeObject(data).section(".hash").offset + 8
    result = patch(data[:buckets] + bytes(12) + data[buckets + 12 :], GOOD)
    assert result.outcome is Outcome.MALFORMED and ".hash" in result.reason


def test_fail_closed_and_globs(source, out):
    kernels = [AsmKernel(BODY, name="easy", lds=4096), AsmKernel(f"{BODY}\ns_sleep 1", name="hard", lds=4096)]
    source.write_bytes(build_kernels(kernels).data)
    picky = Misbehaving("refuse", ("s_sleep",))
    assert apply(source, out, PatchRequest(picky, fail_closed=True)).outcome is Outcome.UNSUPPORTED
    with pytest.raises(RequestError, match="No kernel matches 'esay'"):
        apply(source, out, PatchRequest(picky, ("easy", "esay")))
    assert out.read_bytes() == BEFORE
    assert apply(source, out, PatchRequest(picky, ("e*",), fail_closed=True)).outcome is Outcome.MODIFIED
    result = apply(source, out, PatchRequest(picky))
    assert [(each.patched, each.reason) for each in result.kernels] == [(1, ""), (0, "It is too hard.")]


def test_an_unusable_quarantine_does_not_hide_the_outcome(source, out, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(source / "below a file"))
    result = apply(source, out, PatchRequest(Misbehaving("refuse")))
    assert (result.outcome, result.quarantine) == (Outcome.UNSUPPORTED, None)
    assert "Cannot write to the quarantine" in result.warning


def test_bytes_are_cached_by_input_request_and_code(tmp_path, monkeypatch):
    data = kernel()
    monkeypatch.setenv("WAVESAN_CACHE", str(tmp_path))
    source = [SourceHash("one", is_current=True)]
    monkeypatch.setattr(cache, "hash_sources", lambda *modules: source[0])
    first = patch(data, GOOD)
    calls = []
    monkeypatch.setattr(bounded, "call", lambda *a, call=bounded.call, **k: calls.append(1) or call(*a, **k))
    assert patch(data, GOOD) == first and not calls
    assert patch(data, PatchRequest(Misbehaving("refuse"))).data is None
    source[0] = SourceHash("another", is_current=True)
    assert patch(data, GOOD) == first
    for path in (tmp_path / "patched").iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert patch(data, GOOD) == first
    assert len(calls) == 3


@pytest.mark.parametrize("packing", [PACKINGS[0], PACKINGS[-1]])
def test_a_bundle_gives_a_bundle(source, out, packing):
    older = kernel(target="gfx942")
    source.write_bytes(bundle({"gfx90a": b"other", "gfx942": older, "gfx950": kernel()}, packing))
    result = apply(source, out, GOOD)
    assert [each.outcome for each in result.objects] == [None, None, Outcome.MODIFIED]
    assert [each.data() for each in load(out).members] == [b"other", older, patch(kernel(), GOOD).data]
    assert load(out).bundle.compression == packing and valid(source, out)
    out.write_bytes(bundle({"gfx90a": b"OTHER", "gfx942": older, "gfx950": patch(kernel(), GOOD).data}))
    assert not valid(source, out)
    apply(source, out, PatchRequest(Misbehaving(), target="gfx942"))
    assert [read_manifest(each.data()) is not None for each in load(out).members] == [False, True, False]


def library(folder, *objects):
    return host_binary(folder, [bundle({"gfx1100": b"other", "gfx950": each}) for each in objects])


def test_fail_closed_reports_the_refusals_of_every_object(tmp_path, out):
    lost = f"{BODY}\n.long 0xffffffff"
    source = library(tmp_path, kernel("a", lost), kernel("b"), kernel("c", lost), kernel("a", lost))
    result = apply(source, out, PatchRequest(Misbehaving(), fail_closed=True))
    assert result.outcome is Outcome.UNSUPPORTED and "2 objects are refused" in result.reason
    assert [each.name for each in result.kernels if each.reason] == ["a", "c"]
    assert not out.exists()


def test_a_host_binary_gives_a_folder(tmp_path, out):
    source = library(tmp_path, kernel("a"), kernel("b"), kernel("a"), kernel("c", "s_nop 0"))
    result = apply(source, out, GOOD)
    assert [each.name for each in result.kernels] == ["a", "b", "c"]
    assert {each.file for each in result.objects} - {None} == contents(out).keys()
    assert len(contents(out)) == 3 and valid(source, out)
    apply(source, out, PatchRequest(Misbehaving(), object=result.objects[3].sha256[:8]))
    assert list(contents(out)) == [result.objects[3].file]
    (out / "thesis.txt").write_text("mine")
    with pytest.raises(RequestError, match="thesis"):
        apply(source, out, GOOD)
    assert len(contents(out)) == 2


def test_one_bad_object_among_good_ones(tmp_path, out):
    source = library(tmp_path, kernel("a"), kernel("b", f"{BODY}\ns_sleep 1"))
    picky = Misbehaving("refuse", ("s_sleep",))
    assert apply(source, out, PatchRequest(picky, fail_closed=True)).outcome is Outcome.UNSUPPORTED
    assert apply(library(tmp_path, kernel("a"), kernel("b")[:-9]), out, GOOD).outcome is Outcome.MALFORMED
    assert not out.exists()
    source = library(tmp_path, kernel("a"), kernel("b", f"{BODY}\ns_sleep 1"))
    result = apply(source, out, PatchRequest(picky))
    assert [each.outcome for each in result.objects[1::2]] == [Outcome.MODIFIED, Outcome.UNSUPPORTED]
    assert result.outcome is Outcome.MODIFIED and valid(source, out)


def test_outputs_that_would_lose_something_are_refused(source, tmp_path):
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for name in ("in", "soft", "hard", ".", "pipe", "loop", "empty", "no/folder", "in/below", "x" * 300):
        with pytest.raises(RequestError):
            apply(source, tmp_path / name, GOOD)
    assert source.read_bytes() == kernel() and (tmp_path / "pipe").is_fifo()


def test_a_link_is_written_through(source, out, tmp_path):
    (tmp_path / "link").symlink_to(out)
    apply(source, tmp_path / "link", GOOD)
    assert (tmp_path / "link").is_symlink() and valid(source, out)


def test_a_read_only_folder(source, out, tmp_path, monkeypatch):
    def denied(*arguments, **options):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    if os.geteuid() == 0:  # root may write anywhere
        monkeypatch.setattr(os, "mkdir", denied)
    tmp_path.chmod(0o555)
    try:
        with pytest.raises(RequestError, match="Permission denied"):
            apply(source, out, GOOD)
    finally:
        tmp_path.chmod(0o755)
    assert contents(tmp_path) == {"in": kernel(), "out": BEFORE}


@pytest.fixture(params=["file", "folder"])
def scene(request, tmp_path):
    """An input, an OUT that exists, a way to put that back, and what OUT holds before and after."""
    source, out = tmp_path / "in", tmp_path / "place" / "out"
    out.parent.mkdir()
    wrap = (lambda data: library(tmp_path, data).read_bytes()) if request.param == "folder" else bytes
    (tmp_path / "earlier").write_bytes(wrap(kernel("earlier")))
    source.write_bytes(wrap(kernel()))
    apply(source, out, GOOD)
    after = contents(out)
    assert valid(source, out)

    def reset():
        apply(tmp_path / "earlier", out, GOOD)

    reset()
    return source, out, reset, contents(out), after


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS, errno.EIO])
def test_each_step_fails_in_turn(scene, monkeypatch, number):
    source, out, reset, before, after = scene
    original, seen = source.read_bytes(), set()
    for step in itertools.count():
        calls = itertools.count()

        def failing(function, calls=calls, step=step):
            def call(*arguments, **keywords):
                if next(calls) == step:
                    raise OSError(number, os.strerror(number))
                return function(*arguments, **keywords)

            return call

        with monkeypatch.context() as patched:
            for name in ("mkdir", "open", "fsync", "chmod", "replace", "rename"):
                patched.setattr(os, name, failing(getattr(os, name)))
            try:
                committed = apply(source, out, GOOD).outcome.committed
            except RequestError:
                committed = False
        assert contents(out) == (after if committed else before)
        assert source.read_bytes() == original
        seen.add(committed)
        reset()
        assert list(out.parent.iterdir()) == [out]
        if next(calls) <= step:
            break
    assert seen == {True, False} and step > 5


# Forks once for each step, so that the interpreter and the worker start only once.
KILLER = """
import os, signal, sys
from pathlib import Path
from patcher import transaction
from patcher.outcome import PatchRequest
from wavesan_support import bounded
from wavesan_support.sources import SourceHash
from tests.patcher.misbehaving import Misbehaving

bounded.call = lambda job, *_, **__: bounded.BoundedRun(
    bounded.Ending.FINISHED, job(reporter=bounded.Reporter())
)
source, out, request = Path(sys.argv[1]), Path(sys.argv[2]), PatchRequest(Misbehaving())
transaction.attempt(source.read_bytes(), request)
for line in sys.stdin:
    if not (child := os.fork()):
        steps = iter(range(int(line), -1, -1))
        def hook(event, arguments):
            if event.startswith(("open", "os.", "fcntl", "ctypes")) and next(steps, None) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        transaction.apply(source, out, request)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_a_real_kill_at_each_step(scene):
    source, out, reset, before, after = scene
    original, states = source.read_bytes(), []
    command = [sys.executable, "-c", KILLER, source, out]
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root
    ) as killer:
        for step in itertools.count():
            print(step, file=killer.stdin, flush=True)
            status = int(killer.stdout.readline())
            states.append([before, after].index(contents(out)))
            assert source.read_bytes() == original
            reset()
            assert list(out.parent.iterdir()) == [out]
            if status != -signal.SIGKILL:
                break
    assert status == 0 and states == sorted(states) and states.count(0) > 5 and states.count(1) > 1


def test_a_disk_that_fills_in_the_worker(source, out):
    apply(source, out.with_name("warm"), GOOD)
    worker = bounded.call(os.getpid, bounded.Limits()).value
    usual = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        result = apply(source, out, GOOD)
    finally:
        resource.prlimit(worker, resource.RLIMIT_FSIZE, usual)
    assert result.outcome is Outcome.ABORTED and "could not be written" in result.reason
    assert out.read_bytes() == BEFORE and len(contents(out.parent)) == 3


def test_two_writers_and_a_reader(scene):
    source, out, reset, before, after = scene

    def write(action):
        for _ in range(8):
            action()

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, each) for each in (reset, lambda: apply(source, out, GOOD))]
        while not all(each.done() for each in writers):
            assert out.exists()
            assert out.is_dir() or out.read_bytes() in (before, after)
            time.sleep(0.002)
        assert [each.result() for each in writers] == [None, None]
    assert contents(out) in (before, after) and list(out.parent.iterdir()) == [out]
