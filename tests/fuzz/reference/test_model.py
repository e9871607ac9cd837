"""The reference model is held to the corpus, whose answers were written from the rules."""

import struct

import pytest

from cdna.asmkernel import AsmKernel
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from fuzz.corpus.cases import FOLDER, load_cases
from fuzz.reference import model_launch
from tests.fuzz.reference.agreement import assert_reference_knows

CASES = (
    *("lds_wait_counts.s", "direct_load_stages.s", "direct_loads_of_one_source.s", "lgkmcnt_capacity.s"),
    *("scalar_cache_is_stale.s", "fences_in_flight.s", "tgsplit_by_hand.s", "wide_scoped_accesses.s"),
    *("lds_lock.hip", "float_max_by_cas.hip", "byte_neighbours.hip"),
)


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_answers_of_the_corpus(name, tmp_path):
    for variant in load_cases([FOLDER / name]):
        assert_reference_knows(variant, tmp_path)


@pytest.mark.parametrize(("most_bytes", "whole"), [(1000, True), (100, False)])
def test_it_says_when_it_judged_only_a_part(most_bytes, whole):
    body = "v_lshlrev_b32 v1, 2, v0\nds_write_b32 v1, v0"
    code, device = AsmKernel(body, args=("ptr",), lds=512).build(), Emulator()
    launch = Launch(code.kernels[0], (128, 1, 1), (128, 1, 1), struct.pack("Q", 0))
    result = model_launch(device, device.load(code), launch, Schedule(), most_bytes)
    assert (result.whole, result.conflicts) == (whole, frozenset())
