"""Entries as the first release stored them: causes that are sentences, and pickled instrumenters."""

import base64
import json

import pytest

from cdna.codeobject import CodeObject
from fuzz.faults.mutants import Injection, kernel_key
from patcher.outcome import PatchRequest
from patcher.transaction import patch, to_options
from quarantine import triage
from quarantine.entry import EntryState, Failure
from quarantine.store import QuarantineStore, StoreError
from tests.patcher.test_transaction import BODY, kernel

OLD_ID = "0123456789"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path))
    return QuarantineStore()


def stored_long_ago(store, failure, data, options):
    """Its pickle would make a folder if it were loaded."""
    folder = (store.root / store.record("patcher", failure, data, options).id).rename(store.root / OLD_ID)
    document = json.loads((folder / "entry.json").read_text())
    del document["revision"]
    pickled = f"cos\nmkdir\n(V{store.root / 'ran'}\ntR.".encode()
    document["sample"]["options"]["instrumenter"] = base64.b64encode(pickled).decode()
    (folder / "entry.json").write_text(json.dumps(document | {"id": OLD_ID, "state": "expected"}))
    return store.find(OLD_ID)


def misplaced_fault():
    code = CodeObject(kernel())
    name = f"wait-dropped.{kernel_key(code.sha256, code.kernels[0].name)}.2"
    return code.data, Injection(name), "unsupported", "kernel: The fault wait-dropped does not apply at #."


def undecodable():
    data = kernel(body=f"{BODY}\n.long 0xffffffff")
    return data, "sampled", "unsupported", "kernel: The bytes at # are no gfx950 instruction."


def damaged():
    data = kernel()[:54] + b"\x07" + kernel()[55:]
    return data, "sampled", "malformed", "The file is not a sound code object: e_phentsize is #, not #."


@pytest.mark.parametrize("case", [misplaced_fault, undecodable, damaged])
def test_an_old_entry_replays_and_keeps_its_id(store, case):
    data, engine, outcome, cause = case()
    entry = stored_long_ago(store, Failure(outcome, "Why.", cause), data, to_options(PatchRequest(engine)))
    assert "instrumenter" not in entry.sample.options
    assert triage.replay(store, entry).same
    assert patch(b"text", PatchRequest()).quarantine != OLD_ID
    for count in (2, 3):
        assert patch(data, PatchRequest(engine)).quarantine == OLD_ID
        assert (store.find(OLD_ID).count, store.find(OLD_ID).state) == (count, EntryState.EXPECTED)
    assert 'instrumenter":' not in (store.root / OLD_ID / "entry.json").read_text()
    assert not (store.root / "ran").exists()


def test_a_crash_is_the_same_after_its_module_has_moved(store):
    old = stored_long_ago(store, Failure("aborted", "", "KeyError in patcher.crew._work"), b"", {}).failure
    assert old.same_as(Failure("aborted", "", "KeyError in patcher.parallel._work"))
    assert not old.same_as(Failure("aborted", "", "KeyError in patcher.parallel._gather"))


@pytest.mark.parametrize("engine", ["os:mkdir", "os.mkdir ran"])
def test_an_entry_can_name_only_an_installed_instrumenter(store, engine):
    entry = stored_long_ago(store, Failure("aborted", "", "crash"), kernel(), {"engine": engine})
    with pytest.raises(StoreError, match="not installed"):
        triage.replay(store, entry)
