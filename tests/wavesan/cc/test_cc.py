import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cdna.codeobject.containers import load
from cdna.toolchain import find_toolchain, sdk, zig
from tests.wavesan.server.building import cc
from tests.wavesan.server.running import BIN, run
from wavesan.cc import driver

KERNEL = """\
#include <hip/hip_runtime.h>
__global__ void reverse(int *data) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
#if !BUG
  __syncthreads();
#endif
  data[threadIdx.x] = tile[127 - threadIdx.x];
}
void launch(int *data) { reverse<<<1, 128>>>(data); }
"""
MAIN = """\
#include <hip/hip_runtime.h>
#include <vector>
void launch(int *data);
int main() {
  int *data;
  std::vector<int> host(128);
  hipMalloc(&data, 512);
  launch(data);
  hipMemcpy(host.data(), data, 512, hipMemcpyDeviceToHost);
  return host[0] != 127 && !BUG;
}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROCM_PATH", "")
    Path("my kernel.hip").write_text(KERNEL)
    Path("main.cpp").write_text(MAIN)


def raced_lines(program):
    findings = run(Path(program).absolute()).findings
    return {access.line for each in findings if each.kind == "race" for access in each.accesses}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_a_makefile_builds_a_program_whose_race_is_found():
    Path("my kernel.hip").rename("kernel.cu")
    Path("Makefile").write_text(
        "app: main.o kernel.o\n\t$(HIPCC) $^ -lm -o $@\n"
        "main.o: main.cpp\n\t$(HIPCC) -O1 -D BUG=1 -MMD -c $<\n"
        "kernel.o: kernel.cu\n\t$(HIPCC) -O1 -DBUG=1 --amdgpu-target=gfx950 -c $< -o $@\n"
    )
    subprocess.run(["make", f"HIPCC={BIN}/wavesan cc"], check=True)
    assert raced_lines("app") == {4, 8}
    assert Path("main.d").read_text().startswith("main.o: main.cpp")


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_takes_it_for_the_hip_language():
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(app HIP)\n"
        'add_executable(app main.cpp "my kernel.hip")\n'
        "set_source_files_properties(main.cpp PROPERTIES LANGUAGE HIP)\n"
        "target_compile_definitions(app PRIVATE BUG=0)\n"
    )
    subprocess.run(["cmake", "-B", "out", f"-DCMAKE_HIP_COMPILER={BIN}/wavesan-cc"], check=True)
    subprocess.run(["cmake", "--build", "out"], check=True)
    assert run(Path("out/app").absolute()).verdict == "pass"


def test_device_functions_link_across_files():
    Path("value.hip").write_text(
        "__device__ int base = 127;\n__device__ int value(int i) { return base - i; }"
    )
    Path("my kernel.hip").write_text(
        "#include <hip/hip_runtime.h>\n__device__ int value(int);\n"
        "__global__ void fill(int *data) { data[threadIdx.x] = value(threadIdx.x); }\n"
        "void launch(int *data) { fill<<<1, 128>>>(data); }"
    )
    cc("-fgpu-rdc", "-c", "value.hip")
    cc("-fgpu-rdc", "-DBUG=0", "main.cpp", "my kernel.hip", "value.o", "-o", "app")
    assert run(Path("app").absolute()).verdict == "pass"


def test_genco_bundles_each_target():
    cc("--genco", "-O1", "--offload-arch=gfx942,gfx950", "my kernel.hip", "-o", "k.co")
    assert sorted(member.target for member in load(Path("k.co")).members) == ["gfx942", "gfx950"]


def test_an_installed_rocm_is_used(tmp_path, monkeypatch):
    (tmp_path / "rocm/llvm/bin").mkdir(parents=True)
    (tmp_path / "rocm/include").symlink_to(sdk.HIP.fetch() / "include")
    for name in ("clang", "clang++"):
        (tmp_path / "rocm/llvm/bin" / name).write_text(
            f'#!/bin/sh\necho "$@" >> used\nexec {zig()} clang "$@"\n'
        )
        (tmp_path / "rocm/llvm/bin" / name).chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    Path("plain.c").write_text("#include <hip/hip_version.h>\nint version = HIP_VERSION;\n")
    cc("-c", "plain.c")
    assert find_toolchain().rocm == tmp_path / "rocm"
    assert f"-isystem{tmp_path}/rocm/include" in Path("used").read_text()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-c", "absent.hip"], "absent.hip"),
        (["main.cpp", "-o", "main.cpp"], "would overwrite an input"),
        (["main.cpp", "-o"], "-o needs a value"),
        (["-O1", "-c", "main.cpp"], "main.cpp:10:29: error: use of undeclared identifier 'BUG'"),
        (["--offload-arch=sm_80", "-c", "main.cpp"], "sm_80 is not the name of an AMD GPU"),
    ],
)
def test_mistakes_are_named_and_cost_nothing(arguments, said, capfd):
    assert driver.run(arguments) == 1
    assert said in capfd.readouterr().err
    assert Path("main.cpp").read_text() == MAIN
    assert not Path("main.o").exists()


@pytest.mark.parametrize(("flag", "status"), [("-Wno-switch-bool", 0), ("-fno-such-flag", 1)])
def test_a_build_system_can_try_a_flag(flag, status):
    assert driver.run([flag, "-x", "hip", "-E", "-P", "/dev/null", "-o", "/dev/null"]) == status


def test_a_flag_with_an_h_in_it_does_not_ask_for_help():
    Path("plain.c").write_text("int one(void) { return 1; }\n")
    subprocess.run([BIN / "wavesan", "cc", "-shared", "-pthread", "plain.c", "-o", "plain.so"], check=True)
    assert Path("plain.so").read_bytes().startswith(b"\x7fELF")


def test_parts_that_cannot_be_fetched_are_named(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("WAVESAN_SDK", str(tmp_path / "sdk"))
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert driver.run(["-c", "main.cpp"]) == 1
    assert f"put the wheel in {tmp_path}/sdk" in capfd.readouterr().err


def test_device_code_can_stop_at_bitcode_or_leave_its_assembly():
    cc("--cuda-device-only", "-c", "-emit-llvm", "my kernel.hip", "-o", "k.bc")
    assert Path("k.bc").read_bytes().startswith(b"BC\xc0\xde")
    cc("--genco", "--save-temps", "my kernel.hip")
    assert "s_barrier" in Path("my kernel-hip-amdgcn-amd-amdhsa-gfx950.s").read_text()


def test_host_code_can_link_with_a_fat_binary_from_elsewhere():
    cc("--cuda-host-only", "-fuse-cuid=none", "-c", "my kernel.hip", "-o", "k.o")
    assert b"\0__hip_fatbin\0" in Path("k.o").read_bytes()
