import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cdna import toolchain

ADD = "--kernel add --grid 1 --block 64"
REVERSE = "--kernel reverse --grid 1 --block 128 --arg i32[128]=iota"


def line_of(path, text):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def test_a_clean_kernel_passes_and_saves_its_buffers(wavesan, kernels):
    answer = wavesan(
        "check", kernels, ADD, "--arg i32[64]=iota --arg i32[64]=0 --arg i32=-7 --save out --json"
    )
    report = answer.json
    assert (answer.code, report["verdict"], report["engine"], report["device"]) == (
        0,
        "pass",
        "exact",
        "emulator",
    )
    assert report["coverage"]["dispatches"] == 1
    assert report["stats"]["wave_instructions"] > 0
    assert np.load("out/arg1.npy").tolist() == list(range(-7, 57))


def test_a_race_is_told_with_its_source_waves_bytes_and_fix(wavesan, kernels):
    answer = wavesan("check", kernels, REVERSE, "--arg i32=0")
    assert answer.code == 1
    for words in (
        "race in LDS: a barrier is missing",
        "reverse(int*, int)",
        "tile[threadIdx.x] = data[threadIdx.x];",
        "return tile[127 - threadIdx.x];",
        f"inlined at {kernels}:{line_of(kernels, '= mirrored(tile)')}",
        "ds_write_b32",
        "threadIdx.x 0 to 63 of blockIdx.x 0",
        "threadIdx.x 64 to 127 of blockIdx.x 0",
        "(__shared__ int[128])",
    ):
        assert words in answer.out
    assert wavesan("check", kernels, REVERSE, "--arg i32=1").code == 0


def test_flags_and_a_recipe_give_one_report(wavesan, kernels, write):
    write(
        "r.toml",
        f"""
        source = "{kernels}"
        seed = 5
        [[launch]]
        kernel = "reverse"
        grid = [1]
        block = [128]
        args = ["i32[128]", "i32=0"]
        """,
    )
    flags = "--kernel reverse --grid 1 --block 128 --arg i32[128] --arg i32=0 --seed 5"
    first, second = (
        wavesan("check r.toml --json --save a").json,
        wavesan("check", kernels, flags, "--json --save b").json,
    )
    for key in ("verdict", "findings", "coverage", "dispatches"):
        assert first[key] == second[key]
    assert Path("a/arg0.npy").read_bytes() == Path("b/arg0.npy").read_bytes()


def test_structs_tables_and_offsets(wavesan, kernels):
    buffers = "--buffer a=i32[128]=iota --buffer rows={0:null,8:a+256} --buffer out=f64[64]=0"
    launch = f"--kernel through_struct --grid 1 --block 64 {buffers} --save out"
    expected = [value / 2 for value in range(64, 128)]
    for arguments in (
        "--arg {0:rows,8:i16=1,16:f64=0.5} --arg out",
        "--arg {rows,i16=1,f64=0.5} --arg out",
        "--arg 24:out --arg 0:rows --arg 8:i16=1 --arg 0x10:f64=0.5",
    ):
        assert wavesan("check", kernels, launch, arguments).code == 0
        assert np.load("out/out.npy").tolist() == expected


def test_schedules_start_afresh_and_merge_findings(wavesan, kernels, write):
    once = wavesan("check", kernels, REVERSE, "--arg i32=0 --json").json
    often = wavesan("check", kernels, REVERSE, "--arg i32=0 --schedules 4 --json").json
    assert len(often["findings"]) == len(once["findings"])
    assert often["findings"][0]["count"] > once["findings"][0]["count"]
    assert (often["stats"]["schedules"], often["coverage"]["sites"]) == (4, once["coverage"]["sites"])
    write(
        "r.toml",
        f"""
        source = "{kernels}"
        schedules = 3
        launch = [{{ kernel = "count_calls", grid = 1, block = 1, args = ["i32[1]"] }}]
        expect = {{ dispatches = 1, outputs = [{{ buffer = "arg0", equals = "i32[1]=1" }}] }}
        """,
    )
    assert wavesan("check r.toml --json").json["verdict"] == "pass"


def test_results_replace_no_input_before_its_time(wavesan, kernels):
    np.save("a.npy", np.zeros(64, np.int32))
    launch = f"{ADD} --buffer a=@a.npy --arg a --arg a --arg i32=1"
    assert wavesan("check", kernels, launch, "--schedules 3 --save .").code == 0
    assert set(np.load("a.npy")) == {1}
    assert "Cannot make the folder" in wavesan("check", kernels, launch, "--save a.npy").err
    wavesan("compile", kernels, "-o k.hsaco")
    assert "cannot replace k.hsaco" in wavesan("check k.hsaco", launch, "--trace ./k.hsaco").err


def test_a_patched_object_runs_its_engine_and_its_trace_replays(wavesan, kernels):
    from patcher.transaction import PatchRequest, patch

    Path("p.hsaco").write_bytes(patch(toolchain.build(kernels), PatchRequest(kernels=("reverse",))).data)
    live = wavesan("check p.hsaco", REVERSE, "--arg i32=0 --trace t --json").json
    replayed = wavesan("check t --json").json
    assert live["engine"] == replayed["engine"] == "record-replay"
    assert live["verdict"] == replayed["verdict"] == "fail"
    for finding in live["findings"]:  # a trace does not hold the source's names
        finding["launch"] = finding["bytes"]["elements"] = None
    assert live["findings"] == replayed["findings"]
    assert live["context"]["listings"]
    assert wavesan("check p.hsaco", REVERSE, "--arg i32=1 --json").json["engine"] == "record-replay"
    assert wavesan("check p.hsaco", REVERSE, "--arg i32=1 --engine exact --json").json["engine"] == "exact"


def test_a_run_out_of_time_is_not_checked(wavesan, kernels):
    launch = "--kernel busy --grid 1 --block 64 --arg u32[64] --arg u32=4000000000 --timeout 0.05"
    answer = wavesan("check", kernels, launch, "--json")
    assert (answer.code, answer.json["verdict"]) == (3, "not_checked")
    assert wavesan("check", kernels, launch, "--policy lenient --json").json["verdict"] == "warn"


def test_waitcheck_needs_no_launch_and_takes_several_files(wavesan, kernels, examples):
    answer = wavesan(
        "check", kernels, examples / "nightly/kernels/early_use.hip", "--engine waitcheck --json"
    )
    assert (answer.code, answer.json["verdict"]) == (1, "fail")
    assert [report["verdict"] for report in answer.json["reports"]] == ["pass", "fail"]


def test_with_no_launch_it_offers_a_command_that_runs(wavesan, kernels):
    answer = wavesan("check", kernels, "--kernel add --json")
    assert answer.code == 2
    assert "add(int const*, int*, int) takes 3 arguments" in answer.err
    command = shlex.split(answer.json["kernels"][0]["command"])
    assert command[-6:] == ["--arg", "i32[65536]", "--arg", "i32[65536]", "--arg", "i32=64"]
    assert wavesan(shlex.join(command[1:])).code == 0


@pytest.mark.parametrize("kernel", ["only_dynamic", "static_and_dynamic"])
def test_a_forgotten_lds_is_a_usage_error(wavesan, kernels, kernel):
    launch = f"--kernel {kernel} --grid 1 --block 64 --arg i32[64] --json"
    answer = wavesan("check", kernels, launch)
    assert answer.code == 2
    assert "--lds" in answer.json["error"]
    assert wavesan("check", kernels, launch, "--lds 256").json["verdict"] == "pass"


def test_an_overflow_of_static_lds_stays_a_finding(wavesan, kernels):
    launch = "--kernel static_overflow --grid 1 --block 64 --arg i32[64] --arg i32=4096 --json"
    assert [each["kind"] for each in wavesan("check", kernels, launch).json["findings"]] == ["out-of-bounds"]


def test_tritons_json_gives_block_lds_and_the_extra_pointers(wavesan, write):
    source = write(
        "k.hip",
        """
        #include <hip/hip_runtime.h>
        extern "C" __global__ void k(int *out, int *scratch, int *profile) {
          extern __shared__ int pool[];
          pool[threadIdx.x] = scratch[blockIdx.x * 2] + !profile;
          __syncthreads();
          out[blockIdx.x * 128 + threadIdx.x] = pool[127 - threadIdx.x];
        }
        """,
    )
    assert wavesan("compile", source, "-o k.hsaco").code == 0
    write("k.json", json.dumps({"name": "k", "num_warps": 2, "shared": 512, "global_scratch_size": 8}))
    assert wavesan("check k.hsaco --grid 3 --arg i32[384] --save out").code == 0
    assert set(np.load("out/arg0.npy")) == {1}
    assert "block of 128" in wavesan("check k.hsaco --grid 1 --block 64 --arg i32[128]").err
    assert "1 argument beside Triton's two" in wavesan("check k.hsaco --grid 1").err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--kernel revers --grid 1 --block 64", "did you mean 'reverse'?"),
        ("--grid 1 --block 64", "choose one with --kernel"),
        (f"{ADD} --arg i32[64]", "takes 3 arguments, but 1 was given"),
        (
            f"{ADD} --arg i32=1 --arg null --arg i32=1",
            "Argument 0 of add(int const*, int*, int) is a pointer",
        ),
        (f"{ADD} --arg null --arg null --arg i32[4]", "is a value of 4 bytes, but i32[4] is a pointer"),
        (f"{ADD} --arg null --arg null --arg i64=1", "but i64=1 has 8 bytes"),
        (f"{ADD} --arg null --arg null --arg 7", "as in i32=7"),
        (f"{ADD} --arg null --arg null --arg i32=4000000000", "i32 holds"),
        (f"{ADD} --arg aa --arg null --arg i32=1 --buffer a=i32[4]", "did you mean 'a'?"),
        (f"{ADD} --arg a+17 --arg null --arg i32=1 --buffer a=i32[4]", "a+17 points outside a"),
        (f"{ADD} --arg @absent.npy", "there is no file absent.npy"),
        (f"{ADD} --arg f32[9999999999999] --arg null --arg i32=1", "too many for this machine's memory"),
        (f"{ADD} --arg 0:null --arg 4:i32=1", "overlap"),
        (f"{ADD} --arg 4096:i32=1", "ends at byte 4100"),
        (f"{ADD} --arg null --arg null --arg i32=1 --lds 161K", "exceed the 163,840"),
        ("--kernel reverse --grid 1 --block 16,16 --arg null --arg i32=1", "at most 128 work-items"),
        ("--kernel add --grid 100000000 --block 64", "it counts workgroups"),
        ("--kernel add --grid 0 --block 64", "--grid takes one to three positive"),
        ("--kernel add --grid 1", "needs a block size"),
        ("--kernel add --block 64", "needs a grid"),
        (f"{ADD} --engine exakt", "did you mean 'exact'?"),
        (f"{ADD} --engine exact --device hip", "only on the emulator"),
        (f"{ADD} --schedules 0", "--schedules must be a whole number >= 1"),
        (f"{ADD} --target gfx90a", "The target must be"),
        (f"{ADD} --object 0123456789", "No supported object has a hash"),
        (
            f"{ADD} --arg null --arg null --arg i32=1 --engine exact --trace t",
            "Only record-replay keeps a trace",
        ),
    ],
)
def test_a_wrong_launch_gets_one_sentence(wavesan, kernels, flags, words):
    answer = wavesan("check", kernels, flags, "--json")
    assert answer.code == 2
    assert words in answer.json["error"]
    assert answer.err.count("\n") == 1


def test_a_wrong_file_gets_one_sentence(wavesan, kernels, write):
    data = toolchain.build(kernels)
    Path("cut.hsaco").write_bytes(data[: len(data) // 2])
    Path("gfx90a.hsaco").write_bytes(data[:48] + b"\x3f" + data[49:])
    write("text.hsaco", "hello\n" * 40)
    write("empty.hsaco", "")
    write("bad.hip", "__global__ void k( {")
    Path("folder").mkdir()
    for name, words in {
        "cut.hsaco": "not a sound code object",
        "gfx90a.hsaco": "is for gfx90a",
        "text.hsaco": "not a sound code object",
        "empty.hsaco": "not a sound code object",
        "bad.hip": "does not build",
        "folder": "is a folder",
        "absent.hsaco": "There is no file",
    }.items():
        answer = wavesan("check", name, ADD, "--json")
        assert (answer.code, answer.err.count("\n")) == (2, 1)
        assert name in answer.err
        assert words in answer.json["error"]


def test_starting_the_command_imports_nothing_heavy():
    script = (
        "import sys, wavesan.cli; print(*{'numpy', 'lief', 'llvmlite', 'rich', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_the_demo(examples):
    tools = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    done = subprocess.run(
        ["env", f"PATH={tools}", "sh", examples / "demo.sh"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "top = fmaxf(top, partial[other]);" in done.stdout
