import pytest

from tests.wavesan.server.building import PROGRAMS, build_program, line_of
from tests.wavesan.server.running import run

SOURCE = PROGRAMS / "calls.hip"
REFUSALS = {
    "double_free": ("InvalidValue", "has been freed already"),
    "free_of_the_middle": ("InvalidValue", "16 bytes into hipMalloc #1"),
    "long_copy": ("InvalidValue", "1,024 bytes from offset 0 do not fit in the 512"),
    "long_fill": ("InvalidValue", "512 bytes from offset 4"),
    "copy_after_free": ("InvalidValue", "has been freed already"),
    "empty_grid": ("InvalidConfiguration", "no workgroup"),
    "large_block": ("InvalidConfiguration", "not 2,048"),
    "large_cooperative_grid": ("CooperativeLaunchTooLarge", "at once"),
    "partial_workgroup": ("InvalidValue", "partial"),
    "allocation_in_capture": ("StreamCaptureUnsupported", "being captured"),
    "copy_in_capture": ("StreamCaptureImplicit", "being captured"),
    "synchronization_in_capture": ("StreamCaptureUnsupported", "being captured"),
    "unjoined_capture": ("StreamCaptureUnjoined", "never waits"),
    "update_of_another_shape": ("GraphExecUpdateFailure", "another shape"),
}


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    return build_program(SOURCE, tmp_path_factory.mktemp("calls"), "-lhiprtc")


@pytest.mark.parametrize("scene", REFUSALS)
def test_a_refused_call_is_a_finding_unless_the_program_handles_it(calls, scene, capfd):
    status, reason = REFUSALS[scene]
    (finding,) = run(calls, scene).findings
    assert (finding.kind, finding.severity) == ("invalid-call", "error")
    assert reason in finding.message and f"hipError{status}, and the program never reads" in finding.message
    assert run(calls, scene, "handled").verdict == "pass"
    assert capfd.readouterr().out == f"hipError{status}\n"


@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_whether_a_status_is_read_does_not_depend_on_optimization(tmp_path, level):
    program = build_program(SOURCE, tmp_path, level)
    for scene in ("long_copy", "empty_grid"):
        assert [run(program, scene, *how).verdict for how in ([], ["handled"])] == ["fail", "pass"]


def test_to_give_up_is_not_to_handle_it(calls):
    (finding,) = run(calls, "double_free", "fatal").findings
    lines = [line_of(SOURCE, mark) for mark in ("second free", "first free", "the allocation")]
    assert [access.line for access in finding.accesses] == lines
    assert finding.message.endswith("and the program then fails.")


def test_a_use_after_free_names_both_calls_and_later_calls_fail(calls, capfd):
    (finding,) = run(calls, "use_after_free").findings
    lines = {access.action: access.line for access in finding.accesses}
    assert (lines["allocated"], lines["free"]) == (
        line_of(SOURCE, "the allocation"),
        line_of(SOURCE, "freed too soon"),
    )
    assert capfd.readouterr().out == "hipErrorIllegalAddress hipErrorIllegalAddress\n"


def test_leaks_are_reported_when_asked_for(calls):
    assert run(calls, "leak").verdict == "pass"
    report = run(calls, "leak", leaks=True)
    (finding,) = report.findings
    assert (report.verdict, finding.kind, finding.count) == ("warn", "leak", 3)
    assert finding.accesses[0].line == line_of(SOURCE, "leaks")


@pytest.mark.parametrize(
    "scene", ["volumes", "virtual_memory", "compiled_at_run_time", "device_malloc", "two_integers"]
)
def test_less_usual_calls_work(calls, scene):
    report = run(calls, scene)
    assert report.verdict == "pass", (report.reason, report.findings)
    assert ("device malloc" in str(report.to_dict())) == (scene == "device_malloc")


def test_a_kernel_needs_peer_access_to_another_devices_memory(calls):
    reports = [run(calls, "peer", *how, gpus=2) for how in ([], ["enabled"], ["disabled"])]
    assert [each.verdict for each in reports] == ["fail", "pass", "warn"]
    (finding,) = reports[0].findings
    assert (
        finding.tags == ("peer-access",) and "hipDeviceEnablePeerAccess(0, 0) on device 1" in finding.message
    )
    assert [each.line for each in finding.accesses] == [
        line_of(SOURCE, mark) for mark in ("on the peer", "the allocation")
    ]


def test_an_early_read_of_registered_memory_is_a_race(calls, capfd):
    assert run(calls, "registered", "waits").verdict == "pass"
    assert capfd.readouterr().out == "5\n"
    (finding,) = run(calls, "registered").findings
    assert finding.kind == "race" and line_of(SOURCE, "reads the copy") in [
        each.line for each in finding.accesses
    ]


def test_a_repeated_launch_gets_its_writes_and_is_checked_again_when_its_data_changes(calls):
    report = run(calls, "benchmark_loop", "in bounds")
    assert report.verdict == "pass" and "repeated an earlier one" in str(report.to_dict())
    assert [each.kind for each in run(calls, "benchmark_loop").findings] == ["out-of-bounds"]


def test_reserved_addresses_with_nothing_mapped_are_out_of_bounds(calls):
    assert "out-of-bounds" in {finding.kind for finding in run(calls, "virtual_memory", "fatal").findings}


@pytest.mark.parametrize(("built_for", "target"), [("gfx942", "gfx942"), ("gfx9-4-generic", "gfx950")])
def test_the_gpu_is_the_one_that_the_program_was_built_for(tmp_path, built_for, target):
    report = run(build_program(SOURCE, tmp_path, target=built_for), "leak")
    assert (report.verdict, [each.target for each in report.objects]) == ("pass", [target])
