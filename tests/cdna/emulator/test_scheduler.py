import numpy as np
import pytest

from cdna.device import Schedule
from cdna.emulator import Emulator, is_switch_point
from tests.cdna.emulator.harness import WAIT, Recorder, build, listing, run, zeros


def tickets(probe=""):
    """Each wave draws tickets, some behind a lock, and signs each with its own number."""
    return build(
        f"""
        v_readfirstlane_b32 s20, v1
        s_lshl_b32 s21, s2, 10
        s_or_b32 s20, s20, s21
        s_mov_b64 exec, 1
        v_mov_b32 v3, 0
        v_mov_b32 v4, 4
        v_mov_b32 v5, s20
        s_mov_b32 s21, 8
    again:
        {probe} global_atomic_swap v6, v3, v4, s[10:11] offset:4 sc0
        {WAIT}
        v_cmp_eq_u32 vcc, 0, v6
        s_cbranch_vccnz locked
        s_sleep 1
        s_branch again
    locked:
        {probe} global_atomic_add v6, v3, v4, s[10:11] sc0
        {WAIT}
        global_store_dword v3, v3, s[10:11] offset:4 sc1
        {probe} global_store_dword v6, v5, s[8:9]
        s_barrier
        s_sub_u32 s21, s21, 1
        s_cmp_eq_u32 s21, 0
        s_cbranch_scc0 again
    """,
        sgprs=40,
    )


def order(code, schedule, **options):
    arrays = zeros(6 * 3 * 8), zeros(2), zeros(1)
    return run(code, *arrays, groups=6, block=192, schedule=schedule, tool=2, **options).out.tolist()


def test_a_seed_fixes_the_order_and_other_seeds_change_it():
    code = tickets()
    orders = [order(code, Schedule(seed=seed)) for seed in (0, 0, 1, 2)]
    assert orders[0] == orders[1] != orders[2] != orders[3]
    assert all(sorted(each) == sorted(orders[0]) for each in orders)


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_probes_do_not_change_the_order(seed, hostile):
    probe = f"s_mov_b32 s31, 1\ns_load_dword s30, s[12:13], 0 glc\n{WAIT}\n" + "s_nop 0\n" * 50
    patched, switch_at, inside = tickets(probe), set(), 0
    for address, instruction in listing(patched).items():
        if instruction.text == "s_mov_b32 s31, 1":
            switch_at.add(address)
            inside = 54
        if not inside and is_switch_point(instruction):
            switch_at.add(address)
        inside = max(inside - 1, 0)
    schedule = Schedule(seed=seed, hostile=hostile)
    assert order(patched, schedule, switch_at=switch_at) == order(tickets(), schedule)


def test_a_wave_that_spins_between_switch_points_is_preempted():
    body = f"""
        v_mov_b32 v3, 0
        v_mov_b32 v4, 1
        global_atomic_add v3, v4, s[8:9]
    again:
        global_load_dword v4, v3, s[8:9]
        {WAIT}
        v_cmp_eq_u32 vcc, 128, v4
        s_cbranch_vccz again
    """
    assert run(body, zeros(1), block=128, switch_at=frozenset()).out[0] == 128


def test_barriers_pair_by_count_and_an_ended_wave_drops_out():
    body = f"""
        v_readfirstlane_b32 s20, v1
        s_cmp_eq_u32 s20, 128
        s_cbranch_scc1 done
        s_cmp_eq_u32 s20, 0
        s_cbranch_scc1 reader
        ds_write_b32 v2, v1
        {WAIT}
        s_barrier
        s_branch done
    reader:
        s_barrier
        ds_read_b32 v3, v2 offset:256
        {WAIT}
        global_store_dword v2, v3, s[8:9]
    done:
    """
    code = build(body, lds=512)
    for seed in range(8):
        assert list(run(code, zeros(), block=192, schedule=Schedule(seed=seed)).out) == list(range(64, 128))


MARK = "s_lshl_b32 s20, s2, 2\ns_add_u32 s21, s2, 1\ns_store_dword s21, s[8:9], s20\n"


def test_threads_share_the_grid_and_their_faults_add_up():
    recorder = Recorder()
    result = run(MARK, zeros(990), groups=1000, schedule=Schedule(threads=3), observer=recorder)
    assert np.array_equal(result.arrays[0], np.arange(1, 991))
    assert (result.execution.threads, recorder.threads, result.execution.workgroups) == (3, [0, 1, 2], 1000)
    assert (result.fault.count, result.fault.workgroup) == (10, (990, 0, 0))


def test_a_short_dispatch_whose_workgroups_may_communicate_stays_on_one_thread():
    result = run("global_atomic_add v2, v1, s[8:9]", zeros(), groups=8, schedule=Schedule(threads=2))
    assert result.execution.threads == 1


def test_a_subset_is_the_first_workgroups_and_progress_counts_them():
    told = []
    result = run(
        MARK, zeros(5), groups=5, schedule=Schedule(workgroups=3), progress=lambda *done: told.append(done)
    )
    assert (list(result.out), told[-1]) == ([1, 2, 3, 0, 0], (3, 3))


@pytest.mark.parametrize("threads", [1, 2])
def test_an_interrupt_from_the_keyboard_leaves_the_device_usable(threads):
    def stop(done, total):
        raise KeyboardInterrupt

    device, endless = Emulator(), "again: s_add_u32 s20, s20, 2\ns_or_b32 s20, s20, 1\ns_cbranch_scc1 again"
    with pytest.raises(KeyboardInterrupt):
        run(endless, groups=2, device=device, schedule=Schedule(threads=threads), progress=stop)
    assert run(MARK, zeros(1), device=device).out[0] == 1


def test_a_contended_lock_does_not_draw_in_the_whole_grid():
    result = run(tickets(), zeros(300 * 4 * 8), zeros(2), groups=300, block=256)
    assert result.execution.finished and result.execution.wave_instructions < 300 * 4 * 8 * 50
