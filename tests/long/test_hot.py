"""The steps of hot code against the general ones, for every shape of load and store."""

from tests.cdna.emulator.hot_programs import EVERY, outcomes


def test_hot_steps_give_the_same_bytes_faults_and_races():
    for seed in range(500):
        general, hot = outcomes(seed, EVERY)
        assert hot == general, seed
