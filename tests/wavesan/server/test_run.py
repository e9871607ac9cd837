import gc
import io
import json
import os
import shlex
import signal
import subprocess
import time
from functools import partial

import pytest

from cdna.codeobject import CodeObject
from tests.engines.patching.kernels import patched
from tests.wavesan.server.building import PROGRAMS, build_program
from tests.wavesan.server.running import BIN, run
from wavesan.commands.options import style_for
from wavesan.report.text import render_report

# What each scene prints when it is right, and the hazard of its bug.
SCENES = {
    "event_wait": ("255 256", "read-after-write"),
    "pinned_input": ("0 511", "write-after-read"),
    "registered_input": ("0 511", "write-after-read"),
    "null_stream": ("255 256", "read-after-write"),
    "early_memset": ("0 511", "write-after-write"),
    "halves": ("65280 0", "write-after-write"),
    "free_async": ("255 256", "write-after-read"),
    "two_devices": ("1 511", "read-after-write"),
    "graph": ("255 256", "read-after-write"),
    "host_function": ("255 256", "write-after-write"),
    "zero_copy": ("255 256", "write-after-read"),
    "variable": ("5 516", "read-after-write"),
    "threads": ("255 256", "read-after-write"),
}


@pytest.mark.parametrize("scene", SCENES)
def test_a_right_program_gives_its_output_and_passes(scenes, scene, on, capfd):
    report = run(scenes, scene, device=on, policy="lenient" if "input" in scene else "strict")
    assert capfd.readouterr().out == f"{SCENES[scene][0]}\n"
    assert (report.findings, report.program_exit) == ((), 0)
    assert report.verdict == "pass", report.reason


@pytest.mark.parametrize("scene", SCENES)
def test_its_twin_has_a_stream_race(scenes, scene, on):
    report = run(scenes, scene, "bug", device=on)
    assert report.verdict == "fail", report.reason
    assert {(finding.kind, finding.missing) for finding in report.findings} == {("race", "stream-order")}
    assert SCENES[scene][1] in {tag for finding in report.findings for tag in finding.tags}


def test_a_patched_object_is_reported_under_the_engine_that_ran(tmp_path):
    def patch(data):
        return patched("sampled", CodeObject(data)).data

    program = build_program(PROGRAMS / "scenes.hip", tmp_path, edit=patch)
    assert run(program, "event_wait").engine == "sampled"
    assert run(program, "event_wait", engine="exact").engine == "exact"


def test_a_stream_race_names_both_calls_and_the_bytes(scenes):
    (finding,) = run(scenes, "event_wait", "bug").findings
    lines = (PROGRAMS / "scenes.hip").read_text().splitlines()
    assert [lines[access.line - 1].rpartition("// ")[2] for access in finding.accesses] == [
        "producer",
        "consumer",
    ]
    assert [access.stream for access in finding.accesses] == ["stream 1", "stream 2"]
    assert (finding.bytes.buffer, finding.bytes.start, finding.bytes.size) == ("hipMalloc #1", 0, 2048)
    (store,) = run(scenes, "pinned_input", "bug").findings
    assert (store.bytes.start, store.bytes.size) == (12, 4)


@pytest.mark.parametrize("scene", ["kernel_race", "daemon_child", "killed_child", "crash"])
def test_a_kernel_race_is_found_in_a_child_too_and_outlives_a_crash(scenes, scene, on):
    report = run(scenes, scene, "bug", device=on)
    assert (report.verdict, report.program_exit) == ("fail", -6 if scene == "crash" else 0)
    assert {(finding.space, finding.missing) for finding in report.findings} == {("lds", "barrier")}


@pytest.mark.parametrize(
    ("scene", "settings", "verdict", "words"),
    [
        ("crash", {}, "error", "SIGABRT"),
        ("nothing", {}, "error", "status 2"),
        ("idle", {}, "not_checked", "launched no kernel"),
        ("idle", {"policy": "lenient"}, "pass", "Static verdict"),
        ("idle", {"engine": "waitcheck"}, "pass", "static analysis"),
        ("unsupported", {}, "not_checked", "hipMallocArray"),
        ("orphan", {}, "not_checked", "still running"),
        ("empty_share", {}, "pass", ""),
        ("endless", {"timeout": 1}, "not_checked", "time limit"),
        ("event_wait", {"kernels": ["add_up"]}, "not_checked", "add_up"),
        ("event_wait", {"expect": {"dispatches": 3}}, "not_checked", "Expected 3"),
        ("event_wait", {"kernels": ["mirror"], "expect": {"dispatches": 1}}, "pass", ""),
        ("event_wait", {"target": "gfx942"}, "error", "no code for the device"),
        ("two_devices", {"gpus": 1}, "error", "status 9"),
    ],
)
def test_no_vacuous_success(scenes, scene, settings, verdict, words):
    report = run(scenes, scene, **settings)
    assert report.verdict == verdict, report.reason
    assert words in " ".join([report.reason, *report.gaps])


@pytest.mark.parametrize("policy", ["strict", "lenient"])
def test_a_program_without_hip_is_not_checked(policy):
    report = run("true", policy=policy)
    assert (report.verdict, "no HIP call" in report.reason) == ("not_checked", True)


def test_a_hang_is_reported_and_the_program_told(scenes, capfd):
    assert [finding.kind for finding in run(scenes, "hang", "bug").findings] == ["hang"]
    assert capfd.readouterr().out == "hipErrorLaunchFailure\n"


def test_halting_on_the_first_error_ends_the_program(scenes):
    report = run(scenes, "endless", "bug", halt_on_first=True)
    assert (report.verdict, report.notes) == ("fail", ("The program was stopped at its first error.",))


def test_a_kernel_that_never_has_work_shows_nothing(scenes):
    report = run(scenes, "empty_share", "bug")
    assert (report.verdict, len(report.gaps)) == ("not_checked", 1)
    assert "first_items" in report.reason


def test_forked_processes_keep_their_registered_memory_apart(scenes, capfd):
    assert run(scenes, "forked_mirrors").verdict == "pass"
    assert capfd.readouterr().out == "255 511\n255 0\n"


def test_an_ended_process_gives_its_memory_back(scenes, capfd):
    files = f"find /proc/{os.getpid()}/fd -lname '*wavesan-device*'"
    gc.collect()  # the emulators of other tests
    run(scenes, "succession", env={"MEASURE": f"stat -L -c %b $({files})"})
    assert 0 < max(map(int, capfd.readouterr().out.split())) * 512 < 1 << 20


def test_memory_is_gone_once_its_stream_has_freed_it(scenes, on):
    report = run(scenes, "stale", device=on)
    assert [(finding.kind, finding.tags) for finding in report.findings] == [
        ("out-of-bounds", ("use-after-free",))
    ]
    text = render_report(report, style_for(io.StringIO(), False))
    assert (report.verdict, "after hipFreeAsync has freed it" in " ".join(text.split())) == ("fail", True)


@pytest.mark.parametrize("scene", ["mailbox", "relay"])
def test_order_by_a_flag_is_no_error(scenes, scene):
    assert run(scenes, scene).verdict == "pass"


def test_the_calls_of_a_framework_that_starts_up(scenes, on, capfd):
    assert run(scenes, "start_up", device=on).verdict == "pass"
    assert capfd.readouterr().out == "1 101 101 _Z8count_upPi\n0 511\n"


def test_an_interrupt_does_not_wait_for_the_kernel(scenes):
    command = [BIN / "wavesan", "run", "--timeout", "100", "--", scenes, "busy"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True, preexec_fn=heed) as process:
        assert process.stdout.readline() == "busy\n"
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (130, False)


def test_wrong_calls_get_their_errors(scenes, capfd):
    assert run(scenes, "misuse").verdict == "pass"
    assert capfd.readouterr().out == "1 1 1 101 709 709 0 "


def test_the_command_merges_children_into_one_report_and_leaves_them_their_output(scenes, tmp_path):
    program = shlex.quote(str(scenes))
    script = f"read word; echo $word; {program} event_wait & {program} kernel_race bug; wait"
    command = [BIN / "wavesan", "run", "--report", tmp_path / "new/r-%p-%h.json", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as process:
        out, err = process.communicate("hello\n")
    assert (process.returncode, out.split("\n")[0], err.splitlines()[-1]) == (
        1,
        "hello",
        "fail: Found 1 race.",
    )
    report = json.loads((tmp_path / f"new/r-{process.pid}-{os.uname().nodename}.json").read_text())
    assert len({dispatch["process"] for dispatch in report["dispatches"]}) == 2
    assert (report["coverage"]["dispatches"], len(report["objects"])) == (4, 1)
