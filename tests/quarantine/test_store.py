import json
import os
import random
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from quarantine.entry import EntryState, Failure, FailureCase
from quarantine.reduction import OutOfTime, Reduction, fewest, shrink_bytes
from quarantine.store import QuarantineStore, StoreError
from wavesan_support.files import staging


def record(store, cause, data=b"input", outcome="malformed", **rest):
    return store.record(
        "patcher", Failure(outcome, f"Because of {cause}.", cause), data, {"engine": "e"}, **rest
    )


def noise(seed):
    return random.Random(seed).randbytes(20_000)


def test_an_entry_holds_everything_and_nothing_loadable(tmp_path):
    store = QuarantineStore(tmp_path)
    entry = record(store, "a", b"\x7fELF in", source="caf\udce9.hsaco", log="the log", output=b"\x7fELF out")
    entry = QuarantineStore(tmp_path).find(entry.id[:4].upper())
    assert store.case(entry) == FailureCase(b"\x7fELF in", {"engine": "e"})
    assert store.read(entry, entry.sample.output) == b"\x7fELF out"
    assert (entry.sample.log, entry.count, entry.state) == ("the log", 1, EntryState.OPEN)
    assert {"python", "wavesan"} <= entry.sample.versions.keys()
    blobs = list(tmp_path.glob("*/*.quarantined"))
    assert len(blobs) == 2
    assert all(path.read_bytes().startswith(b"wavesan") and not path.stat().st_mode & 0o177 for path in blobs)


def test_one_cause_is_one_entry_with_the_latest_input(tmp_path):
    store = QuarantineStore(tmp_path)
    for index in range(3):
        entry = record(store, "a", noise(index), source=f"file{index}")
    assert (entry.count, entry.sources) == (3, ("file2", "file1", "file0"))
    assert store.case(entry).data == noise(2)
    assert len(store.entries()) == len(list(tmp_path.glob("*/*.quarantined"))) == 1


def test_order_is_open_then_worst_then_newest(tmp_path):
    store = QuarantineStore(tmp_path)
    for cause, outcome in (
        ["a", "malformed"],
        ["b", "invalid"],
        ["c", "aborted"],
        ["d", "malformed"],
        ["e", "invalid"],
    ):
        entry = record(store, cause, outcome=outcome)
    store.resolve(entry.id, EntryState.EXPECTED)
    assert [each.failure.cause for each in store.entries()] == list("bcdae")


def test_only_a_fixed_entry_opens_again(tmp_path):
    store = QuarantineStore(tmp_path)
    for state, after in [(EntryState.FIXED, EntryState.OPEN), (EntryState.EXPECTED, EntryState.EXPECTED)]:
        store.resolve(record(store, "a").id, state)
        assert record(store, "a").state is after


def test_the_cap_drops_resolved_entries_and_never_open_ones(tmp_path):
    store = QuarantineStore(tmp_path, cap=50_000)
    first, second, third = (record(store, cause, noise(cause)) for cause in "abc")
    assert third.sample.input is None and "full" in third.note
    assert [store.case(each).data for each in (first, second)] == [noise("a"), noise("b")]
    with pytest.raises(StoreError, match="full"):
        store.case(third)
    store.resolve(first.id, EntryState.FIXED)
    assert store.case(record(store, "c", noise("c"))).data == noise("c")
    assert {each.id for each in store.entries()} == {second.id, third.id}
    larger = record(store, "c", noise(1) * 2 + noise(2) + noise(3))
    assert larger.note and store.case(larger).data == noise("c")
    assert store.size() <= store.cap


def test_the_cap_is_read_as_people_type_it(tmp_path, monkeypatch):
    for text, cap in {"1000": 1000, "2k": 2048, " 1.5 GiB": 3 << 29, "500MB": 500 << 20}.items():
        monkeypatch.setenv("WAVESAN_QUARANTINE_CAP", text)
        assert QuarantineStore(tmp_path).cap == cap
    monkeypatch.setenv("WAVESAN_QUARANTINE_CAP", "lots")
    with pytest.raises(StoreError, match="lots"):
        QuarantineStore(tmp_path)


def write_many(root):
    for index in range(12):
        record(QuarantineStore(root), str(index % 3), os.urandom(100))


def test_concurrent_writers_lose_no_count(tmp_path):
    with ProcessPoolExecutor(4, mp_context=get_context("fork")) as pool:
        list(pool.map(write_many, [tmp_path] * 4))
    store = QuarantineStore(tmp_path)
    assert [(each.count, len(store.case(each).data)) for each in store.entries()] == [(16, 100)] * 3


def test_damaged_and_newer_entries_are_reported_and_left_alone(tmp_path):
    store = QuarantineStore(tmp_path)
    good, cut, newer = (record(store, cause) for cause in "abc")
    (tmp_path / cut.id / "entry.json").write_text("{")
    (tmp_path / newer.id / "entry.json").write_text(json.dumps({"format": 2}))
    assert store.entries() == [good]
    assert len(store.unreadable()) == 2
    with pytest.raises(StoreError, match="format 2"):
        record(store, "c")
    next((tmp_path / good.id).glob("*.quarantined")).write_bytes(b"")
    with pytest.raises(StoreError, match="damaged"):
        store.case(good)


def test_staging_sweeps_only_what_the_dead_left(tmp_path):
    with staging(tmp_path) as stale:
        pass
    stale.mkdir()
    with staging(tmp_path) as first, staging(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first, second}
    assert not list(tmp_path.iterdir())


def test_fewest_finds_what_matters():
    assert fewest(range(100), lambda kept: {3, 41, 99} <= set(kept)) == [3, 41, 99]
    assert fewest(range(5), lambda kept: True) == []


def test_a_reduction_keeps_to_its_failure_and_its_time():
    def replay(case):
        return Failure("x", "", "ab" if b"a" in case.data and b"b" in case.data else "other")

    case = FailureCase(b"---a" + b"-" * 300 + b"b---")
    reduction = Reduction(case, replay(case), replay, 60)
    shrink_bytes(reduction)
    assert reduction.best.data == b"ab"
    with pytest.raises(OutOfTime):
        shrink_bytes(Reduction(case, replay(case), replay, -1))
