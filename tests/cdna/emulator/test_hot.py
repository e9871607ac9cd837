"""The steps of hot code must do what the general ones do. tests/long/test_hot.py has more instructions."""

from tests.cdna.emulator.hot_programs import COMMON, outcomes


def test_hot_steps_give_the_same_bytes_faults_and_races():
    faults = set()
    for seed in range(25):
        general, hot = outcomes(seed, COMMON)
        assert hot == general, seed
        faults |= {type(each).__name__ for each in hot[0].faults}
    assert {"EarlyUse", "LdsOutOfRange", "OutOfBounds", "UninitializedUse"} <= faults
