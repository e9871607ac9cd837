"""Generated calls do the same on AMD's runtime as on ours. `make long-differential` runs many more."""

from tests.wavesan.server.differential.comparison import Comparison, build_library, compare


def test_generated_sequences_show_no_unlisted_difference(tmp_path):
    comparison = compare(build_library(tmp_path), range(40))
    assert not comparison.unlisted, comparison.describe()
    assert comparison.waits > 5 and comparison.refusals > 50 and len(comparison.calls) > 60


def test_a_difference_passes_only_if_its_call_and_both_outcomes_are_listed():
    comparison, call, same = Comparison(), "hipFreeAsync(null, null)", ["hipFree(null)", "Success"]
    comparison.add(0, [[call, "InvalidValue"], same], [[call, "Success"], same])
    comparison.add(1, [[call, "InvalidValue"]], [[call, "Success waits"]])
    comparison.add(2, [same], [["hipFree(null)", "InvalidValue"]])
    assert (comparison.listed, comparison.whole, list(comparison.unlisted)) == (
        {"free-of-null": 1},
        1,
        [1, 2],
    )
