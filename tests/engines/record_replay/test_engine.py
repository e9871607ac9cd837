import dataclasses
from functools import partial

import pytest

from cdna.asmkernel import AsmKernel
from cdna.emulator import Emulator
from engines.exact import ENGINE as EXACT
from engines.record_replay import layout
from engines.record_replay.buffer import TraceBuffer
from engines.record_replay.session import ENGINE, RecordingSession
from engines.record_replay.stray import StrayAccesses
from tests.engines.patching.kernels import patched, programs, run


def with_chunks(count, **limits):
    session = partial(RecordingSession, buffer_bytes=count * layout.CHUNK_BYTES, **limits)
    return dataclasses.replace(ENGINE, new_session=session)


@pytest.fixture(scope="module")
def code():
    return patched(ENGINE.name, programs())


def summary(result):
    return {
        (each.kind, each.space, frozenset(access.offset for access in each.accesses))
        for each in result.engine_result.findings
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kernel", ["exchange", "lock", "hand_over", "same_value"])
def test_it_repeats_exacts_order_and_findings(code, kernel, seed):
    ours, exact = (run(*each, kernel, bug=1, seed=seed) for each in ((ENGINE, code), (EXACT, programs())))
    assert summary(ours) == summary(exact) != set()
    assert ours.memory == exact.memory


def test_equal_stores_are_counted_and_not_reported(code):
    result = run(ENGINE, code, "same_value")
    assert result.is_clean and result.engine_result.same_value_stores > 0


def test_a_race_before_a_trap_is_found(code):
    assert run(ENGINE, code, "fails", bug=1, groups=1).errors == {("race", "global"), ("trap", None)}


def test_a_long_spin_is_a_few_records(code):
    ours, exact = run(ENGINE, code, "long_spin"), run(EXACT, programs(), "long_spin")
    assert ours.is_clean
    assert ours.engine_result.coverage.records < 30 < 1000 < exact.engine_result.coverage.records


def test_a_buffer_that_only_fits_the_resident_waves_is_reused(code):
    small = with_chunks(10)
    result = run(small, code, "exchange", groups=16, block=256)
    assert result.is_clean
    assert (
        result.engine_result.coverage
        == run(ENGINE, code, "exchange", groups=16, block=256).engine_result.coverage
    )


@pytest.mark.parametrize("kernel", ["exchange", "lock", "hand_over", "long_spin"])
def test_a_full_buffer_invents_no_race_and_is_no_pass(code, kernel):
    expected, complete = run(EXACT, programs(), kernel).memory, run(ENGINE, code, kernel).engine_result
    results = [run(with_chunks(chunks), code, kernel) for chunks in (1, 2, 3)]
    assert any(result.engine_result.gaps for result in results)
    for result in results:
        assert not result.engine_result.findings and result.memory == expected
        if gaps := result.engine_result.gaps:
            assert "trace buffer was full" in gaps[0].text and result.engine_result.coverage.dropped
        else:
            assert result.engine_result.coverage == complete.coverage


def test_what_was_recorded_before_the_buffer_filled_is_judged(code):
    result = run(with_chunks(2), code, "exchange", bug=1, groups=8)
    assert result.errors == {("race", "lds")} and result.engine_result.gaps


@pytest.mark.parametrize("place", [0, 64, 320, 640])
def test_a_record_of_which_a_store_never_arrived_is_not_salvaged(code, monkeypatch, place):
    salvage = TraceBuffer.salvage

    def torn(buffer, feed):
        blank = layout.BLANK.to_bytes(4, "little") * 31
        salvage(
            buffer,
            lambda it: feed(it._replace(records=it.records[: place + 4] + blank + it.records[place + 128 :])),
        )

    def accesses():
        events = []
        monkeypatch.setattr(StrayAccesses, "consume", lambda _, chunk: events.append(chunk))
        run(ENGINE, code, "fails", bug=1, groups=1)
        return b"".join(events)

    whole = accesses()
    monkeypatch.setattr(TraceBuffer, "salvage", torn)
    part = accesses()
    assert len(part) <= len(whole) and bytes([layout.BLANK & 0xFF] * 4) not in part
    assert place or len(part) < len(whole)


def test_records_that_never_arrive_invent_no_race_and_are_no_pass(code, monkeypatch):
    collect = TraceBuffer.collect

    def lossy(buffer):
        return (piece for piece in collect(buffer) if piece.starts or piece.writer.wave)

    monkeypatch.setattr(TraceBuffer, "collect", lossy)
    result = run(ENGINE, code, "exchange")
    assert not result.engine_result.findings
    assert "cannot be told" in result.engine_result.gaps[0].text and result.engine_result.coverage.dropped


def test_overwritten_records_are_a_gap(code, monkeypatch):
    collect = TraceBuffer.collect

    def spoilt(buffer):
        return (piece._replace(records=b"\xff" * len(piece.records)) for piece in collect(buffer))

    monkeypatch.setattr(TraceBuffer, "collect", spoilt)
    result = run(ENGINE, code, "exchange")
    assert not result.engine_result.findings and "overwritten" in result.engine_result.gaps[0].text


def test_grants_wrap_around_their_ring(monkeypatch):
    monkeypatch.setattr(layout, "GRANT_SLOTS", 1 << 10)
    device = Emulator()
    buffer = TraceBuffer(device, 100)
    pool = layout.SETTINGS.unpack(device.read(buffer.allocation.address, layout.SETTINGS.size))[0]
    for ticket in range(layout.GRANT_SLOTS + 50):
        buffer.refill()
        slot = pool + layout.GRANTS + ticket % layout.GRANT_SLOTS * layout.GRANT.size
        low, high, *_ = layout.GRANT.unpack(device.read(slot, layout.GRANT.size))
        link = layout.ENDED if ticket else layout.OPEN  # the first wave keeps its chunk throughout
        trailer = layout.TRAILER.pack(low, link, ticket, 0, 0, layout.FIRST, 0, 0)
        device.write(((high & 0xFFFF) << 32 | low) + layout.TRAILER_AT, trailer)
        assert [piece.writer.workgroup for piece in buffer.collect()] == [(ticket, 0, 0)]
    assert buffer.refused == 0


@pytest.mark.parametrize(
    ("held", "expected", "writes"), [(0, 1 << 31, True), (0x7FF80000, 0x7FF80000, False)]
)
@pytest.mark.parametrize("exchange", ["ds_cmpst_f32 v1, v5, v5 offset:4", "ds_cmpst_f64 v1, v[4:5], v[4:5]"])
def test_a_float_exchange_compares_numbers_and_not_bits(exchange, held, expected, writes):
    body = f"""
        v_mov_b64 v[2:3], 0
        v_mov_b64 v[4:5], 0
        v_mov_b32 v1, 0
        v_mov_b32 v3, {held}
        v_mov_b32 v5, {expected}
        ds_write_b64 v1, v[2:3]
        s_waitcnt lgkmcnt(0)
        s_barrier
        ds_read_b32 v2, v1 offset:4
        {exchange}
        s_waitcnt lgkmcnt(0)
        v_cmp_eq_u32 vcc, 0, v2
        s_cbranch_vccz 1
        s_endpgm
    """
    original = AsmKernel(body, "k", ("ptr", "i32"), lds=8).build()
    for each in ((ENGINE, patched(ENGINE.name, original)), (EXACT, original)):
        assert run(*each, "k").errors == ({("race", "lds")} if writes else set())
