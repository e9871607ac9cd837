import pytest

from engines.checkers.divergent_barrier import DivergentBarrier
from tests.cdna.emulator.harness import listing, run, zeros

WAVE = "v_readfirstlane_b32 s20, v1\ns_lshr_b32 s20, s20, 6\ns_mov_b32 s21, 3\n"


def only_wave(index, body, label="skip"):
    return f"s_cmp_eq_u32 s20, {index}\ns_cbranch_scc0 {label}\n{body}\n{label}:\n"


def loop(body):
    return f"again:\n{body}\ns_sub_u32 s21, s21, 1\ns_cmp_lg_u32 s21, 0\ns_cbranch_scc1 again\n"


SOME_LANES = "s_mov_b64 exec, 15\n"
TWO = "s_barrier\ns_barrier\n"


@pytest.mark.parametrize(
    ("body", "within_wave"),
    [
        (only_wave(0, "s_barrier") + "s_barrier", False),
        (only_wave(2, "s_barrier") + TWO, False),
        (loop(only_wave(1, "s_barrier") + "s_barrier"), False),
        ("s_add_u32 s21, s20, 1\n" + loop("s_barrier") + "s_barrier", False),
        (SOME_LANES + "s_barrier\ns_mov_b64 exec, -1\ns_barrier", True),
    ],
)
def test_a_barrier_that_some_skip_is_named_with_the_one_they_go_on_to(body, within_wave):
    result = run(WAVE + body, zeros(), groups=3, block=192)
    first, second, *_ = (at for at, each in listing(result.code).items() if each.mnemonic == "s_barrier")
    fault = result.fault
    assert isinstance(fault, DivergentBarrier)
    assert (fault.origin, fault.site, fault.within_wave) == (first, second, within_wave)


@pytest.mark.parametrize(
    "body",
    [
        only_wave(0, TWO + "s_endpgm") + TWO,
        only_wave(0, "s_barrier\ns_endpgm") + TWO,
        "s_barrier\n" + only_wave(0, "s_endpgm") + TWO,
        "s_add_u32 s21, s20, 1\n" + loop("s_barrier"),
        only_wave(0, "s_barrier") + loop(TWO),
        only_wave(0, "s_barrier") + TWO + "s_cmp_eq_u32 s20, 0\ns_cbranch_scc1 end\ns_barrier\nend:",
        "s_barrier\n" + SOME_LANES + "s_barrier",
    ],
    ids=["apart", "apart and short", "ends", "leaves a loop", "in turns", "ping-pong", "lanes end"],
)
def test_equal_numbers_of_barriers_and_early_ends_are_correct(body):
    assert run(WAVE + body, zeros(), groups=3, block=192).execution.faults == ()
