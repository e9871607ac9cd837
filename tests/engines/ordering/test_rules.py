import pytest

from cdna.events import Effect, EventKind, Queue, Scope
from engines.ordering import DispatchInfo, OrderingModel
from tests.engines.ordering.scripts import GLOBAL_BASE, Script

LOAD, STORE, UPDATE, FETCH, FAILED = Effect
A, B, C, D = (0, 0), (0, 1), (1, 0), (1, 1)
FLAG = 1024


def expect(*faults):
    return sorted(fault for fault in faults if fault)


@pytest.mark.parametrize(("first", "second"), [(STORE, LOAD), (LOAD, STORE), (STORE, STORE), (UPDATE, LOAD)])
@pytest.mark.parametrize(("wait", "barrier", "fault"), [(1, 1, None), (0, 1, "WAIT"), (1, 0, "BARRIER")])
def test_lds_needs_a_wait_and_a_barrier(first, second, wait, barrier, fault):
    script = Script()
    script.lds(A, first)
    if wait:
        script.wait(A, lgkmcnt=0)
    if barrier:
        script.barrier()
    script.lds(B, second)
    assert script.faults() == expect(fault)


def test_a_race_names_its_sites_waves_bytes_and_place():
    script = Script()
    write = script.memory(C, STORE, range(65528, 65560, 4))
    read = script.memory(B, LOAD, range(65532, 65600, 2), width=2)
    pending = script.lds(A, STORE)
    barrier, _ = script.barrier()
    script.lds(B, LOAD)
    across, within = script.check().conflicts
    assert (across.earlier.site, across.earlier.workgroup, across.later.site, across.later.wave) == (
        write,
        1,
        read,
        1,
    )
    assert (across.address - GLOBAL_BASE, across.size, across.count) == (65532, 28, 1)
    assert (within.earlier.site, within.place) == (pending, barrier)


def test_neighbouring_bytes_and_other_workgroups_lds_do_not_conflict():
    script = Script()
    script.lds(A, STORE, [0, 5], width=1)
    script.lds(B, STORE, 1, width=4)
    script.lds(C, STORE, 0, width=16)
    assert script.faults() == []


@pytest.mark.parametrize(
    ("queue", "later", "wait", "fault"),
    [
        (Queue.DS, [Queue.DS], {"lgkmcnt": 1}, None),
        (Queue.DS, [Queue.SCALAR], {"lgkmcnt": 1}, "WAIT"),
        (Queue.DS, [Queue.DS] * 14, {}, "WAIT"),
        (Queue.DS, [Queue.DS] * 15, {}, None),
        (Queue.VECTOR, [], {"lgkmcnt": 0}, "WAIT"),
        (Queue.VECTOR, [Queue.VECTOR], {"vmcnt": 1}, None),
        (Queue.VECTOR, [Queue.FLAT], {"vmcnt": 1}, "WAIT"),
        (Queue.VECTOR, [Queue.VECTOR] * 63, {}, None),
        (Queue.FLAT, [Queue.DS], {"lgkmcnt": 1, "vmcnt": 0}, "WAIT"),
        (Queue.FLAT, [], {"lgkmcnt": 0}, None),
    ],
)
def test_which_wait_completes_an_lds_write(queue, later, wait, fault):
    script = Script()
    script.lds(A, STORE, queue=queue)
    for each in later:
        script.event(A, EventKind.ACCESS, each)
    script.wait(A, **wait)
    script.barrier()
    script.lds(B, LOAD)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize(("vmcnt", "fault"), [(0, None), (1, "OWN_WAIT")])
@pytest.mark.parametrize("use", [LOAD, UPDATE])
def test_a_wave_must_wait_for_its_own_direct_load(vmcnt, fault, use):
    script = Script()
    script.lds(A, STORE, queue=Queue.VECTOR)
    script.wait(A, vmcnt=vmcnt)
    script.lds(A, use)
    assert script.faults() == expect(fault)


def test_an_ended_wave_drops_out_and_is_ordered_by_the_barrier():
    script = Script()
    script.event(B, EventKind.BARRIER)
    script.lds(A, STORE)
    script.end(A)
    script.lds(B, LOAD)
    assert script.faults() == []


@pytest.mark.parametrize(
    ("tgsplit", "wait", "invalidate", "fault"),
    [(False, 0, 0, None), (True, 0, 1, "WAIT"), (True, 1, 0, "ACQUIRE"), (True, 1, 1, None)],
)
def test_global_memory_within_a_workgroup(tgsplit, wait, invalidate, fault):
    script = Script(tgsplit=tgsplit)
    script.memory(A, STORE)
    if wait:
        script.wait(A, vmcnt=0)
    script.barrier()
    if invalidate:
        script.acquire(B, Scope.SC0)
    script.memory(B, LOAD)
    assert script.faults() == expect(fault)


HAND_OFF_FAULTS = {
    None: None,
    "first barrier": "BARRIER",
    "write-back": "RELEASE",
    "wide write-back": "SCOPE",
    "write-back wait": "WAIT",
    "success": "ORDERING",
    "flag wait": "ORDERING",
    "invalidate": "ACQUIRE",
    "wide invalidate": "SCOPE",
    "second barrier": "ORDERING",
}


@pytest.mark.parametrize("without", HAND_OFF_FAULTS)
def test_hand_off_with_fences_through_other_waves(without):
    script = Script()
    script.memory(B, STORE)
    if without != "first barrier":
        script.barrier(0)
    if without != "write-back":
        script.event(A, EventKind.WRITE_BACK, scope=Scope.SC0 if without == "wide write-back" else Scope.SC1)
    if without != "write-back wait":
        script.wait(A, vmcnt=0)
    script.memory(A, FAILED if without == "success" else FETCH, FLAG)
    script.memory(C, LOAD, FLAG, scope=Scope.SC1)
    if without != "flag wait":
        script.wait(C, vmcnt=0)
    if without != "invalidate":
        script.acquire(C, Scope.SC0 if without == "wide invalidate" else Scope.SC1)
    if without != "second barrier":
        script.barrier(1)
    script.memory(D, LOAD)
    assert script.faults() == expect(HAND_OFF_FAULTS[without])


@pytest.mark.parametrize(
    ("first", "wait", "second", "fault"),
    [
        ((STORE, Scope.SC1), 1, (LOAD, Scope.NONE), "ACQUIRE"),
        ((STORE, Scope.NONE), 1, (LOAD, Scope.SC1), "RELEASE"),
        ((STORE, Scope.SC0), 1, (LOAD, Scope.SC0), "SCOPE"),
        ((STORE, Scope.SC1), 1, (LOAD, Scope.SC1), None),
        ((STORE, Scope.SC1), 0, (LOAD, Scope.SC1), "WAIT"),
        ((LOAD, Scope.NONE), 1, (STORE, Scope.NONE), None),
        ((LOAD, Scope.NONE), 0, (STORE, Scope.NONE), "WAIT"),
    ],
)
def test_hand_off_without_fences(first, wait, second, fault):
    script = Script()
    script.memory(A, first[0], 4, width=8, scope=first[1])  # unaligned, so that it is not atomic
    if wait:
        script.wait(A, vmcnt=0)
    script.memory(A, STORE, FLAG, scope=Scope.SC1)
    script.memory(C, LOAD, FLAG, scope=Scope.SC1)
    script.wait(C, vmcnt=0)
    script.memory(C, second[0], 4, width=8, scope=second[1])
    assert script.faults() == expect(fault)


@pytest.mark.parametrize(("middle", "faults"), [(UPDATE, []), (FAILED, []), (STORE, ["ORDERING"])])
def test_a_release_lasts_through_read_modify_writes(middle, faults):
    script = Script(workgroups=3)
    script.memory(A, STORE)
    script.release(A)
    script.memory(A, UPDATE, FLAG)
    script.memory((2, 0), middle, FLAG, scope=Scope.SC1)
    script.memory(C, FETCH, FLAG)
    script.wait(C, vmcnt=0)
    script.acquire(C)
    script.memory(C, LOAD)
    assert script.faults() == faults


@pytest.mark.parametrize("silent", [None, 700])
def test_the_last_of_many_workgroups_sees_all_that_released(silent):
    script = Script(workgroups=1000, waves=1)
    for group in sorted(range(1000), key=lambda group: group * 37 % 1000):
        who = group, 0
        script.memory(who, STORE, 2048 + group * 4, site=4)
        if group != silent:
            script.release(who)
        script.memory(who, FETCH, FLAG, site=8)
        script.wait(who, vmcnt=0)
        if len(script.waves) > 1:
            script.end(who)
    script.acquire(who)
    script.memory(who, STORE, FLAG)
    for start in range(0, 1000, 50):
        script.memory(who, LOAD, range(2048 + start * 4, 2248 + start * 4, 4), site=12)
    conflicts = script.check(slack=100).conflicts
    assert [conflict.earlier.workgroup for conflict in conflicts] == ([silent] if silent else [])


@pytest.mark.parametrize(
    ("wait", "invalidate", "glc", "fault"),
    [(0, 0, 1, "OWN_WAIT"), (1, 0, 0, "ACQUIRE"), (1, 1, 0, None), (1, 0, 1, None)],
)
def test_the_scalar_cache_does_not_see_vector_stores(wait, invalidate, glc, fault):
    script = Script()
    script.memory(A, STORE, 20)
    if wait:
        script.wait(A, vmcnt=0)
    if invalidate:
        script.event(A, EventKind.SCALAR_INVALIDATE, Queue.SCALAR)
    script.memory(A, LOAD, 0, Queue.SCALAR, width=64, scope=Scope.SC1 * glc)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize(
    ("polls", "wait", "queue", "faults"),
    [
        ({8}, 1, Queue.FLAT, []),
        ({8}, 0, Queue.DS, []),
        ({8}, 0, Queue.FLAT, ["WAIT"]),
        ((), 1, Queue.DS, ["BARRIER"] * 3),
    ],
)
def test_an_lds_poll_gives_an_edge(polls, wait, queue, faults):
    script = Script(polls=frozenset(polls))
    script.lds(B, LOAD, FLAG, site=8)
    script.lds(A, STORE)
    if wait:
        script.wait(A, lgkmcnt=0)
    script.lds(A, STORE, FLAG, queue)
    script.lds(B, LOAD, FLAG, site=8)
    script.wait(B, lgkmcnt=0)
    script.lds(B, LOAD)
    script.lds(B, STORE, FLAG)
    assert script.faults() == faults


@pytest.mark.parametrize(
    ("seeds", "other", "fault"), [({8}, FETCH, None), ((), FETCH, "ATOMICITY"), ({8}, STORE, "ORDERING")]
)
def test_a_seed_is_excused_against_atomics_only(seeds, other, fault):
    script = Script(seeds=frozenset(seeds))
    script.memory(A, other)
    script.memory(C, LOAD, site=8)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("values", "same"), [([7], True), ([8], False), ([8, 7], False), ([7, 7], True)])
def test_stores_of_the_same_value_are_counted_not_reported(values, same, threads):
    script = Script()
    for value in values:
        script.memory(A, STORE, value=value, site=4)
    script.memory(C, STORE, value=7)
    result = script.check(threads)
    assert len(result.conflicts) == (not same)
    assert result.same_value_stores == 1 or not same


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("other_goes_first", [False, True])
@pytest.mark.parametrize(
    ("own", "other", "flags", "faults"),
    [
        ({"value": 7}, {"value": 7}, False, []),
        ({"value": 7}, {"value": 8}, False, ["ORDERING", "ORDERING"]),
        ({"value": 7, "width": 2}, {"value": 7}, False, ["ORDERING"]),
        ({"value": 7, "at": 4}, {"value": 7}, False, ["ORDERING"]),
        ({"value": 7, "scope": Scope.SC1}, {"value": 8, "scope": Scope.SC1}, False, ["ORDERING"]),
        ({"value": 7}, {"value": 7}, True, ["ORDERING"]),
    ],
)
def test_a_workgroup_may_read_back_what_all_store_alike(own, other, flags, faults, other_goes_first, threads):
    script = Script(global_flags=flags)
    if other_goes_first:
        script.memory(C, STORE, **other)
    script.memory(A, STORE, **own)
    script.barrier()
    script.memory(B, LOAD)
    if not other_goes_first:
        script.memory(C, STORE, **other)
    assert script.faults(threads=threads) == faults


def test_reading_back_excuses_no_store_of_the_same_workgroup():
    script = Script(global_flags=False)
    script.memory(A, STORE, value=7)
    script.barrier()
    script.memory(B, LOAD)
    script.memory(A, STORE, value=7)
    assert script.faults() == ["BARRIER"]


@pytest.mark.parametrize(
    ("effect", "waits", "fault"), [(STORE, True, None), (STORE, False, "ATOMICITY"), (LOAD, True, "ACQUIRE")]
)
def test_the_last_workgroup_resets_a_counter_with_no_acquire(effect, waits, fault):
    script = Script()
    script.memory(A, FETCH)
    script.memory(C, FETCH)
    if waits:
        script.wait(C, vmcnt=0)
    script.memory(C, effect)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize(("values", "fault"), [([1, 1, 1], None), ([1, 2, 3], "LANES"), ([1, 2, 1], None)])
@pytest.mark.parametrize("width", [1, 4, 16])
def test_lanes_that_disagree(values, fault, width):
    script = Script()
    script.lds(A, STORE, [0, width, 0], width=width, value=values)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize(("last", "faults"), [(3, {"LANES"}), (4, {"LANES", "BARRIER"})])
def test_of_lanes_that_disagree_only_the_last_meets_another_wave(last, faults):
    script = Script()
    script.lds(A, STORE, [0, 4, 0], value=[1, 2, 3])
    script.lds(B, STORE, [0, 4, 0], value=[1, 2, last])
    assert set(script.faults()) == faults


def test_the_footprint_is_exact_to_the_byte():
    script = Script()
    script.memory(A, LOAD, range(65530, 65540, 2), width=2)
    script.memory(A, STORE, [1, 3], width=1)
    script.memory(C, UPDATE, range(4096, 4096 + 64 * 8, 8))
    script.lds(A, STORE, 64)
    model = OrderingModel(DispatchInfo(**script.info))
    model.consume(b"".join(data for _, data in script.events))
    spans = [[(span.start - GLOBAL_BASE, len(span)) for span in use] for use in model.footprint()]
    assert spans == [[(65530, 10)], [(1, 1), (3, 1)], [(start, 4) for start in range(4096, 4096 + 64 * 8, 8)]]


@pytest.mark.parametrize(("earlier_rounds", "later_rounds"), [(0, 0), (3, 3), (100, 0), (0, 100)])
@pytest.mark.parametrize("in_time", [True, False])
def test_a_flag_in_the_workgroup_passes_an_acquire_on(earlier_rounds, later_rounds, in_time):
    script = Script(polls=frozenset({8}))
    script.lds(D, LOAD, FLAG, site=8)
    script.memory(A, STORE)
    script.release(A)
    script.memory(A, UPDATE, FLAG)
    for _ in range(earlier_rounds):
        script.acquire(C)
    script.memory(C, FETCH, FLAG)
    script.wait(C, vmcnt=0)
    if in_time:
        script.acquire(C)
    script.lds(C, STORE, FLAG)
    for _ in range(later_rounds):
        script.acquire(C)
    script.lds(D, LOAD, FLAG, site=8)
    script.wait(D, lgkmcnt=0)
    script.memory(D, LOAD)
    assert script.faults(slack=0) == ([] if in_time else ["ACQUIRE"])


@pytest.mark.parametrize(("waited", "fault"), [(True, None), (False, "WAIT")])
@pytest.mark.parametrize("glc", [Scope.SC1, 0])
def test_a_store_that_another_wave_has_written_back_is_complete(waited, fault, glc):
    script = Script()
    script.memory(A, STORE)
    script.barrier()
    script.event(B, EventKind.WRITE_BACK, scope=Scope.SC1)
    if waited:
        script.wait(B, vmcnt=0)
    script.event(B, EventKind.SCALAR_INVALIDATE, Queue.SCALAR)
    script.memory(B, LOAD, queue=Queue.SCALAR, scope=glc)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize("count", [2, 32])
@pytest.mark.parametrize("unseen", [None, 0, 1])
def test_every_flag_write_that_was_seen_is_complete(count, unseen):
    script, flags = Script(), [4 * index for index in range(count)]
    for flag in flags:
        script.memory(A, UPDATE, flag)
    for index, flag in enumerate(flags):
        if index != unseen:
            script.memory(C, LOAD, flag, scope=Scope.SC1)
    script.wait(C, vmcnt=0)
    script.acquire(C)
    script.memory(C, STORE, flags)
    assert len(script.faults()) == (unseen is not None)


def test_more_flag_writes_than_are_remembered_are_a_loss_and_no_race():
    script, flags = Script(), [4 * index for index in range(40)]
    for flag in flags:
        script.memory(A, UPDATE, flag)
    script.memory(C, LOAD, flags, scope=Scope.SC1)
    script.wait(C, vmcnt=0)
    script.acquire(C)
    script.memory(C, STORE, flags)
    result = script.check()
    assert (result.conflicts, len(result.losses)) == ((), 1)


@pytest.mark.parametrize(("vmcnt", "fault"), [(1, None), (2, "WAIT")])
def test_in_tgsplit_mode_flat_is_counted_in_order_on_vmcnt(vmcnt, fault):
    script = Script(tgsplit=True)
    script.memory(A, STORE, queue=Queue.FLAT)
    script.memory(A, LOAD, FLAG, queue=Queue.FLAT)
    script.wait(A, vmcnt=vmcnt)
    script.barrier()
    script.acquire(B, Scope.SC0)
    script.memory(B, LOAD)
    assert script.faults() == expect(fault)


@pytest.mark.parametrize("barrier", [True, False])
def test_a_poll_must_follow_the_first_store_to_its_flag(barrier):
    script = Script(polls=frozenset({8}))
    script.lds(A, STORE, FLAG)
    script.wait(A, lgkmcnt=0)
    if barrier:
        script.barrier()
    script.lds(A, STORE, FLAG)
    script.lds(B, LOAD, FLAG, site=8)
    assert script.faults() == ([] if barrier else ["BARRIER"])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("user", [None, 0, 1, 2])
def test_a_load_races_only_if_its_own_wave_runs_a_consumer(user, threads):
    """The readers end, and their records are collected, before the write comes."""
    script = Script(workgroups=4, waves=1, writes=(8, 12), consumers={4: {8}}.get, global_flags=False)
    for group in range(3):
        script.memory((group, 0), LOAD, site=4)
        script.memory((group, 0), STORE, 64 + 4 * group, site=8 if group == user else 12)
        script.end((group, 0))
    for round_ in range(50):
        script.memory((3, 0), STORE, 128 + 4 * round_, site=12)
    script.memory((3, 0), STORE, site=12)
    assert script.faults(slack=0, threads=threads) == ([] if user is None else ["ORDERING"])


def grid_sync(script, fill=None, waits=True):
    leaders = [(0, 0), (1, 0)]
    for who in leaders:
        script.release(who)
        script.acquire(who)
        if fill is not None:
            script.memory(who, LOAD, fill)
        script.memory(who, FETCH, FLAG)
        script.wait(who, vmcnt=0)
    if waits:
        script.memory(A, LOAD, FLAG, scope=Scope.SC1)
        script.wait(A, vmcnt=0)


@pytest.mark.parametrize(
    ("options", "faults"),
    [({}, []), ({"fill": 2048}, []), ({"fill": 8}, ["ACQUIRE"]), ({"waits": False}, ["ACQUIRE"])],
)
def test_a_grid_barrier_after_an_invalidation_needs_no_acquire(options, faults):
    script = Script(waves=1)
    script.memory(A, STORE)
    grid_sync(script, **options)
    script.memory(C, LOAD)
    script.end(C)
    script.end(A)
    assert script.faults(slack=0) == faults
