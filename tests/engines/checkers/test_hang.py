import pytest

from cdna.device import Launch, Schedule
from cdna.emulator import BudgetSpent, Emulator
from engines.checkers.hang.checker import Hang
from tests.cdna.emulator.harness import WAIT, build, listing, run, zeros

POLL = "global_load_dword v4, v3, s[8:9] sc1"


def spin(poll=POLL, extra="", until=5, before=""):
    return f"""
        s_mov_b64 exec, 1
        v_mov_b32 v3, 0
        v_mov_b64 v[6:7], 1
        v_mov_b32 v7, 9
        s_mov_b32 s20, 0
        {before}
    again:
        {extra}
        {poll}
        {WAIT}
        v_cmp_le_u32 vcc, {until}, v4
        s_cbranch_vccz again
    done:
    """


def impatient(**options):
    return Emulator(instruction_budget=2_000_000, **options)


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize(
    ("poll", "extra"),
    [
        (POLL, "s_sleep 1"),
        ("global_load_dword v4, v3, s[8:9]", ""),
        ("global_atomic_swap v4, v3, v6, s[8:9] sc0", ""),
        ("global_atomic_cmpswap v4, v3, v[6:7], s[8:9] sc0", ""),
        ("ds_read_b32 v4, v3", "s_barrier"),
        (POLL, "s_add_u32 s20, s20, 1\nv_mov_b32 v4, s20\nglobal_store_dword v3, v4, s[10:11]"),
        (POLL, "global_atomic_add v3, v6, s[8:9] offset:4"),
    ],
)
def test_spins_are_proved_to_hang(poll, extra, hostile):
    code = build(spin(poll, extra, before="ds_write_b32 v3, v3"), lds=4)
    result = run(code, zeros(2), zeros(1), groups=3, block=128, schedule=Schedule(hostile=hostile))
    assert isinstance(result.fault, Hang) and not result.execution.finished
    assert [result.mnemonic(wave.site) for wave in result.fault.waves] == [poll.split()[0]] * len(
        result.fault.waves
    )


def test_a_loop_with_no_switch_point_hangs_and_others_are_shown_at_their_barrier():
    body = "v_cmp_eq_u32 vcc, 0, v1\ns_cbranch_vccz meet\nforever: s_branch forever\nmeet: s_barrier"
    result = run(body, block=128)
    stuck = [(wave.wave, result.mnemonic(wave.site), wave.at_barrier) for wave in result.fault.waves]
    assert stuck == [(0, "s_branch", False), (1, "s_barrier", True)]


COUNT = "s_add_u32 s20, s20, 1\n"


@pytest.mark.parametrize(
    "extra",
    [
        COUNT + "s_cmp_eq_u32 s20, 100000\ns_cbranch_scc1 done",
        COUNT + "s_lshr_b32 s21, s20, 14\nv_mov_b32 v4, s21\nglobal_store_dword v3, v4, s[8:9]",
        COUNT + "s_lshr_b32 s21, s20, 16\ns_lshl_b32 s21, s21, 2\nv_sub_u32 v4, 4, s21\n"
        "global_store_dword v4, v7, s[8:9]",
        f"global_atomic_add v4, v3, v6, s[10:11] sc0\n{WAIT}\n"
        "v_cmp_eq_u32 vcc, 100000, v4\ns_cbranch_vccnz done",
        f"s_memtime s[22:23]\n{WAIT}\ns_cmp_gt_u32 s22, 20000000\ns_cbranch_scc1 done",
    ],
    ids=["tries", "slow value", "slow address", "count in memory", "clock"],
)
def test_a_long_loop_that_ends_is_no_hang(extra):
    result = run(spin(extra=extra), zeros(2), zeros(1))
    assert result.execution.finished and result.execution.wave_instructions > 400_000


def test_what_cannot_be_proved_spends_the_budget():
    body = spin(extra=COUNT + "s_cmp_eq_u32 s20, -1\ns_cbranch_scc1 done")
    assert run(body, zeros(1), device=impatient()).fault.limit == "instructions"
    result = run(body, zeros(1), schedule=Schedule(seconds=0.05))
    assert (type(result.fault), result.fault.limit, result.execution.finished) == (
        BudgetSpent,
        "seconds",
        False,
    )


def grid_barrier(count, poll=POLL):
    return build(spin(poll, until=count, before="global_atomic_add v3, v6, s[8:9]"), lds=80 * 1024)


@pytest.mark.parametrize("poll", [POLL, "global_load_dword v4, v3, s[8:9]"])
def test_a_grid_barrier_needs_all_its_workgroups_to_be_resident(poll):
    assert run(grid_barrier(20, poll), zeros(1), groups=20, device=Emulator(compute_units=10)).out[0] == 20
    fault = run(grid_barrier(21, poll), zeros(1), groups=21, device=Emulator(compute_units=10)).fault
    assert (len(fault.waves), fault.unstarted) == (20, 1)


def test_waiting_for_a_workgroup_that_was_left_out_is_no_hang():
    result = run(grid_barrier(8), zeros(1), groups=8, schedule=Schedule(workgroups=3))
    assert result.fault.limit == "workgroups"


def test_probes_do_not_hide_a_hang():
    probe = f"""
        s_mov_b32 s31, 1
        s_atomic_add s31, s[10:11], 0 glc
        {WAIT}
        s_bitcmp1_b32 s31, 5
        s_cbranch_scc1 2
        s_load_dword s32, s[10:11], 0
        s_nop 6
    """
    code = build(spin(extra=probe), sgprs=40)
    addresses = list(listing(code))
    first = next(at for at, each in enumerate(listing(code).values()) if "s31" in each.text)
    options = {"device": impatient(), "tool": 1}
    assert isinstance(run(code, zeros(1), zeros(1), **options).fault, BudgetSpent)
    assert isinstance(
        run(code, zeros(1), zeros(1), probes=addresses[first : first + 7], **options).fault, Hang
    )


def test_a_tools_log_does_not_hide_a_hang():
    log = COUNT + "s_and_b32 s21, s20, 0x3ffc\ns_store_dword s20, s[10:11], s21"
    assert isinstance(run(spin(extra=log), zeros(1), zeros(4096), device=impatient(), tool=1).fault, Hang)


def test_the_host_may_yet_answer_a_poll_of_its_own_memory():
    device, code = impatient(), build(spin())
    kernarg = device.allocate(4, external=True).address.to_bytes(8, "little")
    execution = device.dispatch(
        device.load(code), Launch(code.kernels[0], (1, 1, 1), (1, 1, 1), kernarg), Schedule()
    )
    assert [type(fault) for fault in execution.faults] == [BudgetSpent]


def test_a_large_grid_barrier_costs_few_polls():
    code = build(spin(extra="s_sleep 1", until=1024, before="global_atomic_add v3, v6, s[8:9]"))
    execution = run(code, zeros(1), groups=256, block=256).execution
    assert execution.finished and execution.wave_instructions < 1024 * 300


ON_THE_STACK = f"""
    v_mov_b32 v8, 0
    scratch_store_dword off, v8, off
    {POLL}
    scratch_load_dword v8, off, off offset:4
    {WAIT}
    v_add_u32 v8, 1, v8
    scratch_store_dword off, v8, off offset:4
    v_add_u32 v4, 1, v4
    scratch_store_dword off, v4, off
    scratch_load_dword v4, off, off
"""


@pytest.mark.parametrize("gives_up", [False, True])
def test_variables_on_the_stack_count_as_registers(gives_up):
    before = "s_mov_b64 exec, 3\nv_mov_b32 v3, 0\nv_mov_b32 v8, 0\nscratch_store_dword off, v8, off offset:4"
    extra = "v_cmp_eq_u32 vcc, 50000, v8\ns_cbranch_vccnz done" * gives_up
    result = run(build(spin(ON_THE_STACK, extra, before=before), scratch=8), zeros(2), device=impatient())
    if gives_up:
        assert result.execution.finished
    else:
        assert [result.mnemonic(wave.site) for wave in result.fault.waves] == ["global_load_dword"]


def clock_pause(cycles):
    return f"""
        s_memtime s[24:25]
        s_waitcnt lgkmcnt(0)
    pause:
        s_memtime s[26:27]
        s_waitcnt lgkmcnt(0)
        s_sub_u32 s26, s26, s24
        s_cmp_lt_u32 s26, {cycles}
        s_cbranch_scc1 pause
    """


RANDOM_PAUSE = """
        s_mul_i32 s20, s20, 1103515245
        s_add_u32 s20, s20, 12345
        s_lshr_b32 s26, s20, 28
        s_cbranch_scc0 rested
    pause:
        s_sleep 1
        s_sub_u32 s26, s26, 1
        s_cmp_lg_u32 s26, 0
        s_cbranch_scc1 pause
    rested:
"""
PAUSE_BY_LANE = """
        s_add_u32 s20, s20, 7
        v_and_b32 v9, s20, v1
        s_mov_b64 s[26:27], 0
    pause:
        v_sub_co_u32 v9, vcc, v9, 1
        s_or_b64 s[26:27], vcc, s[26:27]
        s_andn2_b64 exec, exec, s[26:27]
        s_cbranch_execnz pause
        s_or_b64 exec, exec, s[26:27]
"""


@pytest.mark.parametrize("pause", [clock_pause(500), clock_pause(200_000), RANDOM_PAUSE, PAUSE_BY_LANE])
def test_a_pause_of_any_length_hides_no_hang(pause):
    swap = "global_atomic_swap v4, v3, v6, s[8:9] sc0"
    body = spin(swap, pause, before="s_mov_b64 exec, 15\nv_mov_b32 v3, 0\nv_mov_b32 v6, 1")
    fault = run(body, zeros(), device=Emulator(instruction_budget=30_000_000)).fault
    assert isinstance(fault, Hang) and fault.lanes_contend


@pytest.mark.parametrize(
    "leave",
    [
        "s_cmp_gt_u32 s24, 50000000\ns_cbranch_scc1 done",
        # The pause itself sets what the exit tests.
        "s_cmp_gt_u32 s24, 50000000\ns_cbranch_scc0 early\ns_mov_b32 s20, 1\nearly:\n"
        "s_cmp_eq_u32 s20, 1\ns_cbranch_scc1 done",
    ],
)
def test_a_spin_that_gives_up_in_time_is_no_hang(leave):
    assert run(spin(extra=clock_pause(500) + leave), zeros()).execution.finished
