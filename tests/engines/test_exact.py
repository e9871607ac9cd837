"""What `exact` says, from source text to finding. The corpus holds the breadth of cases."""

import numpy as np
import pytest

import wavesan
from cdna.asmkernel import AsmKernel

LOAD_POINTER = "s_load_dwordx2 s[4:5], s[0:1], 0\nv_lshlrev_b32 v1, 2, v0\ns_waitcnt lgkmcnt(0)\n"


@pytest.fixture
def check(tmp_path):
    def run(body, grid=1, block=128, **options):
        path = tmp_path / "kernel.hsaco"
        path.write_bytes(AsmKernel(LOAD_POINTER + body, args=("ptr",), lds=1024).build().data)
        return wavesan.check(path, grid=grid, block=block, args=[np.zeros(128, np.uint32)], **options)

    return run


def mnemonics(finding):
    return sorted(access.instruction.split()[0] for access in finding.accesses)


def test_a_missing_barrier_belongs_before_the_later_instruction_whichever_wave_came_first(check):
    body = "ds_write_b32 v1, v0\ns_waitcnt lgkmcnt(0)\nv_xor_b32 v1, 256, v1\nds_read_b32 v2, v1\n"
    assert check(body).findings == ()  # nothing uses the value
    body += "s_waitcnt lgkmcnt(0)\nglobal_store_dword v1, v2, s[4:5]\n"
    for schedule in range(4):
        (finding,) = [each for each in check(body, schedule=schedule).findings if each.kind == "race"]
        assert (finding.missing, finding.place.instruction) == ("barrier", "ds_read_b32 v2, v1")
        assert ({access.wave for access in finding.accesses}, finding.bytes.size) == ({0, 1}, 256)


def test_a_missing_wait_belongs_before_the_barrier_and_has_a_distance(check):
    body = "ds_write_b32 v1, v0\nv_xor_b32 v1, 256, v1\ns_nop 0\ns_barrier\nds_write_b32 v1, v0\n"
    (finding,) = check(body).findings
    assert (finding.missing, finding.place.instruction, finding.distance) == ("wait", "s_barrier", 3)
    assert "s_waitcnt lgkmcnt belongs before" in finding.message


def test_workgroups_that_share_bytes_are_named_with_their_buffer(check):
    (finding,) = check("v_mov_b32 v2, s2\nglobal_store_dword v1, v2, s[4:5] offset:8", 2, 64).findings
    assert (finding.space, finding.missing) == ("global", "ordering")
    assert {access.workgroup for access in finding.accesses} == {(0, 0, 0), (1, 0, 0)}
    assert (finding.bytes.buffer, finding.bytes.start, finding.bytes.size) == ("arg0", 8, 256)


def test_equal_stores_pass_and_are_counted(check):
    report = check("global_store_dword v1, v0, s[4:5]", 3, 64)
    assert (report.verdict, report.stats.same_value_stores) == ("pass", 2)


def test_the_uses_of_one_unwaited_load_are_one_group(check):
    body = "global_load_dword v2, v1, s[4:5]\nv_mov_b32 v3, v2\nv_not_b32 v4, v2\ns_waitcnt vmcnt(0)"
    first, second = check(body).findings
    assert (first.kind, first.group, mnemonics(first)[0]) == (
        "missing-wait",
        second.group,
        "global_load_dword",
    )
    assert {first.distance, second.distance} == {1, 2}


@pytest.mark.parametrize(
    ("body", "verdict", "kind", "space", "words"),
    [
        (
            "global_store_dword v1, v0, s[4:5] offset:4",
            "fail",
            "out-of-bounds",
            "global",
            "past the end of arg0",
        ),
        ("global_load_dword v2, v1, s[4:5] offset:-4", "fail", "out-of-bounds", "global", "before the start"),
        ("ds_write_b32 v1, v0 offset:900", "fail", "out-of-bounds", "lds", "bytes of LDS"),
        ("v_mov_b32 v100, 0", "fail", "out-of-bounds", "register", "v100"),
        (
            "v_and_b32 v1, 256, v1\nglobal_store_dword v1, v0, s[4:5]",
            "fail",
            "race",
            "global",
            "different values",
        ),
        ("s_trap 2", "fail", "trap", None, "code 2"),
        ("again: s_branch again", "fail", "hang", None, "Spinning: 2"),
    ],
)
def test_faults_become_findings(check, body, verdict, kind, space, words):
    report = check(body)
    (finding,) = report.findings
    assert (report.verdict, finding.kind, finding.space) == (verdict, kind, space)
    assert words in finding.message


def test_a_launch_that_masks_every_access_is_not_checked(check):
    report = check("s_mov_b64 exec, 0\nglobal_store_dword v1, v0, s[4:5]")
    assert (report.verdict, "no valid access" in report.reason) == ("not_checked", True)
