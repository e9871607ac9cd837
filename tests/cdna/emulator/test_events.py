import numpy as np

from cdna.events import AddressForm, Effect, EventKind, Queue, Scope, Space
from tests.cdna.emulator.harness import LANES, WAIT, Recorder, build, descriptor, run, zeros


def observe(body, *arrays, **options):
    """The events that follow the prologue's, and the arrays' addresses."""
    recorder = Recorder()
    result = run(build(body, lds=1024, scratch=4), *arrays, observer=recorder, **options)
    return recorder.events[4:], [buffer.address for buffer in result.buffers]


def test_every_counted_instruction_and_wait_is_an_event():
    body = """
        scratch_store_dword off, v1, off
        ds_bpermute_b32 v3, v2, v1
        buffer_wbl2 sc1
        s_waitcnt vmcnt(3)
        buffer_inv sc0 sc1
        s_dcache_inv
        s_mov_b64 exec, 0
        global_load_dword v4, v2, s[8:9] sc1
        s_barrier
    """
    events, _ = observe(body, zeros())
    assert [(each.kind, each.header.queue, each.header.scope, each.header.operand) for each in events] == [
        (EventKind.ACCESS, Queue.VECTOR, 0, 0),
        (EventKind.ACCESS, Queue.DS, 0, 0),
        (EventKind.WRITE_BACK, Queue.VECTOR, Scope.SC1, 0),
        (EventKind.WAIT, 0, 0, 3 | 15 << 8),
        (EventKind.INVALIDATE, Queue.VECTOR, Scope.SC0 | Scope.SC1, 0),
        (EventKind.SCALAR_INVALIDATE, Queue.SCALAR, 0, 0),
        (EventKind.ACCESS, Queue.VECTOR, Scope.SC1, 0),
        (EventKind.BARRIER, 0, 0, 0),
        (EventKind.END, 0, 0, 0),
    ]
    assert not any(each.parts for each in events)


def test_parts_give_each_lanes_address_in_the_cheapest_form():
    body = """
        v_sub_u32 v3, 252, v2
        v_xor_b32 v4, 4, v2
        s_mov_b64 exec, -16
        global_store_short v3, v1, s[8:9]
        ds_write2_b32 v4, v1, v2 offset1:64
    """
    (store, pair, _), (base,) = observe(body, zeros())
    (part,) = store.parts
    assert (part.form, part.space, part.effect, part.width) == (
        AddressForm.STRIDED,
        Space.GLOBAL,
        Effect.STORE,
        2,
    )
    assert part.addresses == {lane: base + 252 - 4 * lane for lane in range(4, 64)}
    assert [each.form for each in pair.parts] == [AddressForm.OFFSETS] * 2
    assert pair.parts[1].addresses == {lane: 256 + (4 * lane ^ 4) for lane in range(4, 64)}
    assert np.array_equal([each.values[0] for each in (part, *pair.parts)], [LANES, LANES, 4 * LANES])


def test_a_direct_load_reads_the_lanes_in_range_and_writes_them_all():
    body = (
        f"{descriptor(records=16, base='s8')}\ns_mov_b32 m0, 8\nbuffer_load_dword v2, s[16:19], 0 offen lds"
    )
    (event, _), (base,) = observe(body, LANES + 1)
    source, target = event.parts
    assert source.addresses == {lane: base + 4 * lane for lane in range(4)}
    assert (target.space, target.addresses) == (Space.LDS, {lane: 8 + 4 * lane for lane in range(64)})
    assert list(target.values[0]) == [1, 2, 3, 4] + [0] * 60


def test_a_compare_exchange_tells_its_failed_lanes_apart():
    body = f"v_mov_b64 v[4:5], 1\nglobal_atomic_cmpswap v3, v2, v[4:5], s[8:9] sc0\n{WAIT}"
    (event, *_), _ = observe(body, LANES % 2)
    lanes = {part.effect: list(part.addresses) for part in event.parts}
    assert lanes == {
        Effect.FETCH_UPDATE: list(range(0, 64, 2)),
        Effect.FAILED_EXCHANGE: list(range(1, 64, 2)),
    }


def test_no_event_is_lost_between_chunks_or_when_a_run_stops_early():
    body = "s_mov_b32 s20, 0\nagain: ds_write_b32 v2, v1\ns_add_u32 s20, s20, 1\ns_cmp_eq_u32 s20, 500\n"
    events, _ = observe(body + "s_cbranch_scc0 again\ns_trap 2")
    assert [each.kind for each in events] == [EventKind.ACCESS] * 500


def test_a_footprint_is_the_exact_bytes_of_each_allocation():
    body = """
        v_lshlrev_b32 v3, 3, v1
        s_mov_b64 exec, 7
        global_store_short v3, v1, s[8:9] offset:1
        s_mov_b64 exec, -1
        global_load_dwordx2 v[4:5], v3, s[10:11] offset:16
        s_load_dwordx16 s[16:31], s[10:11], 1024
        global_atomic_add v2, v1, s[12:13]
    """
    result = run(body, zeros(), zeros(512), zeros(), footprint=True)
    assert [
        (each.allocation, each.read, each.written, each.updated) for each in result.execution.footprint
    ] == [
        (result.buffers[0], (), (range(1, 3), range(9, 11), range(17, 19)), ()),
        (result.buffers[1], (range(16, 528), range(1024, 1088)), (), ()),
        (result.buffers[2], (), (), (range(256),)),
    ]
