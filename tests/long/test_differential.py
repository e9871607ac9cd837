"""10,000 generated sequences of calls, on AMD's runtime and on ours. FIRST_SEED picks others."""

import os

import pytest

from tests.wavesan.server.differential.comparison import LISTED, build_library, compare

pytestmark = pytest.mark.long


def test_no_unlisted_difference(tmp_path):
    first = int(os.environ.get("FIRST_SEED", "0"))
    comparison = compare(build_library(tmp_path), range(first, first + 10_000))
    print(f"\n{comparison.describe()}")
    assert not comparison.unlisted
    assert set(comparison.listed) == set(LISTED), "A listed difference never showed, so it may be gone."
