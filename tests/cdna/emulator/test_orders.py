import numpy as np
import pytest

from cdna import status
from cdna.device import Order, Schedule, Stop, StopDispatch
from cdna.emulator import Emulator
from tests.cdna.emulator.harness import WAIT, run, zeros

# Each wave draws a ticket, and signs it with 16 times its workgroup plus its index.
TICKET = f"""
    v_readfirstlane_b32 s20, v1
    s_lshr_b32 s20, s20, 6
    s_and_b32 s20, s20, 1
    s_lshl4_add_u32 s20, s2, s20
    s_mov_b64 exec, 1
    v_mov_b32 v3, 0
    v_mov_b32 v4, 4
    v_mov_b32 v5, s20
    global_atomic_add v6, v3, v4, s[10:11] sc0
    {WAIT}
    global_store_dword v6, v5, s[8:9]
"""
# Each workgroup waits until all before it have ended, as in a scan with look-back.
CHAIN = f"""
    v_mov_b32 v3, 0
    s_mov_b64 exec, 1
again:
    global_load_dword v4, v3, s[8:9] sc1
    {WAIT}
    v_cmp_eq_u32 vcc, s2, v4
    s_cbranch_vccz again
    v_add_u32 v4, 1, v4
    global_store_dword v3, v4, s[8:9] sc1
"""
ENDLESS = "s_mov_b32 s20, 0\nagain:\ns_add_u32 s20, s20, 2\ns_cmp_eq_u32 s20, 1\ns_cbranch_scc0 again"


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (Order(False, False), [0, 1, 16, 17, 32, 33]),
        (Order(False, True), [1, 0, 17, 16, 33, 32]),
        (Order(True, False), [32, 33, 16, 17, 0, 1]),
        (Order(True, True), [33, 32, 17, 16, 1, 0]),
    ],
)
def test_an_extreme_order_runs_each_wave_to_its_end(order, expected):
    assert (
        run(TICKET, zeros(6), zeros(1), groups=3, block=128, schedule=Schedule(order=order)).out.tolist()
        == expected
    )


def test_in_lockstep_every_wave_reads_before_any_writes():
    body = f"""
        s_mov_b64 exec, 1
        v_mov_b32 v3, 0
        global_load_dword v4, v3, s[8:9] sc1
        {WAIT}
        v_add_u32 v4, 1, v4
        global_store_dword v3, v4, s[8:9] sc1
    """
    counts = [
        run(body, zeros(1), groups=8, block=256, schedule=Schedule(order=order)).out[0]
        for order in (Order(), Order(lockstep=True))
    ]
    assert counts == [32, 1]


def test_a_chain_of_waits_through_a_reversed_grid_costs_no_more_than_its_length():
    short, long = (
        run(CHAIN, zeros(1), groups=groups, schedule=Schedule(order=Order(True))).execution.wave_instructions
        for groups in (64, 256)
    )
    assert long < 5 * short


@pytest.mark.parametrize(
    ("poll", "tries"),
    [
        ("global_load_dword v4, v3, s[8:9] sc1\n" + "s_barrier\n" * 10, 2_000),
        ("global_atomic_add v4, v3, v5, s[8:9] offset:4 sc0\nglobal_load_dword v4, v3, s[8:9] sc1", 200_000),
    ],
)
def test_a_wait_that_gives_up_is_not_kept_waiting_by_a_reversed_grid(poll, tries):
    body = f"""
        v_readfirstlane_b32 s21, v1
        s_mov_b64 exec, 1
        v_mov_b32 v3, 0
        v_mov_b32 v5, 1
        s_mov_b32 s20, {tries}
    again:
        {poll}
        {WAIT}
        s_sub_u32 s20, s20, 1
        s_cbranch_scc0 patient
        s_trap 2
    patient:
        v_cmp_le_u32 vcc, s2, v4
        s_cbranch_vccz again
        s_cmp_eq_u32 s21, 0
        s_cbranch_scc0 done
        global_atomic_add v3, v5, s[8:9]
    done:
    """
    assert run(body, zeros(2), groups=12, block=128, schedule=Schedule(order=Order(True))).out[0] == 12


def test_a_reversed_grid_that_does_not_fit_may_still_wait_for_earlier_workgroups():
    schedule = Schedule(order=Order(True, False))
    result = run(CHAIN, zeros(1), groups=101, schedule=schedule, device=Emulator(compute_units=1))
    assert (result.execution.stop, result.out[0]) == (None, 101)


def test_what_stores_and_atomics_overwrote_can_be_put_back():
    device, before = Emulator(), (np.arange(5000, dtype=np.uint32), np.array([4092, 7], np.uint32))
    result = run(TICKET, *before, groups=3, block=128, schedule=Schedule(undoable=True), device=device)
    assert [len(data) for _, data in result.execution.overwritten] == [24, 4]
    assert result.arrays[1].tolist() == [4116, 7]
    for address, data in result.execution.overwritten:
        device.write(address, data)
    for buffer, array in zip(result.buffers, before, strict=True):
        assert device.read(buffer.address, buffer.size) == array.tobytes()


def test_a_slow_dispatch_says_where_it_is_and_can_be_stopped(monkeypatch):
    def progress(done, total):
        if len(heard) > 1:
            raise StopDispatch

    monkeypatch.setattr(status, "FIRST_REPORT_SECONDS", 0.05)
    heard = []
    with status.on_slow_dispatch(heard.append):
        result = run(ENDLESS, zeros(1), progress=progress)
    assert result.execution.stop is Stop.INTERRUPTED
    assert (heard[-1].stalled, heard[-1].finished) == (True, 0)
    assert heard[-1].place.site > result.code.kernels[0].entry
