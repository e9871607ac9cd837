import math
import struct
import subprocess

import pytest

from cdna.asmkernel import AsmKernel, kernels_source
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from cdna.isa import TARGETS, decode_range
from cdna.toolchain import ToolchainError, assemble, compile_file, compile_hip, inputs

SOURCE = """\
#include <hip/hip_runtime.h>
#include "the size.h"
extern "C" __global__ void k(int *p) {
  __shared__ int tile[SIZE * SCALE];
  tile[threadIdx.x] = *p;
  __syncthreads();
  *p = tile[*p];
}
"""


def lds(code):
    return code.kernels[0].descriptor.group_segment_fixed_size


def test_the_cache_follows_headers_and_defines(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_CACHE", str(tmp_path / "cache"))
    source = tmp_path / "my kernel.hip"
    source.write_text(SOURCE)
    for size, scale in [(64, 1), (32, 1), (32, 3)]:
        (tmp_path / "the size.h").write_text(f"#define SIZE {size}\n")
        assert lds(compile_file(source, defines={"SCALE": scale})) == 4 * size * scale
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)
        code = compile_file(source, defines={"SCALE": 3})
    assert code.frames(code.kernels[0].entry)[0].file == str(source)
    for entry in (tmp_path / "cache/toolchain").glob("*[0-9a-f][0-9a-f][0-9a-f]"):
        entry.write_bytes(entry.read_bytes()[:-5])
    assert compile_file(source, defines={"SCALE": 3}).data == code.data


@pytest.mark.parametrize("directive", [".include", "#include"])
def test_assembly_follows_its_includes(tmp_path, directive):
    (tmp_path / "k.s").write_text(kernels_source([AsmKernel(f'{directive} "body.inc"')]))
    for count in (1, 2):
        (tmp_path / "body.inc").write_text("s_nop 0\n" * count)
        assert compile_file(tmp_path / "k.s").functions[0].size == 4 * count + 4


@pytest.mark.parametrize("body", ["#if BUG\ns_nop 0\n#endif", ".if BUG\ns_nop 0\n.endif"])
def test_assembly_takes_defines(body):
    text = kernels_source([AsmKernel(body)])
    assert [assemble(text, defines={"BUG": bug}).functions[0].size for bug in (False, True)] == [4, 8]


@pytest.mark.parametrize("name", ["k.hip", "k.s"])
def test_source_saved_on_windows(tmp_path, name):
    hip = 'extern "C" __attribute__((global)) void kernel() {}\n'
    text = kernels_source([AsmKernel("s_nop 0")]) if name == "k.s" else hip
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert compile_file(tmp_path / name).kernels[0].name == "kernel"


@pytest.mark.parametrize("change", ["earlier folder", "beside the source", "CPATH", "__has_include"])
def test_the_cache_notices_a_header_that_would_now_be_read(tmp_path, monkeypatch, change):
    source = tmp_path / "k.hip"
    source.write_text(
        '#if __has_include("extra.h")\n#define SCALE 2\n#else\n#define SCALE 1\n#endif\n' + SOURCE
    )
    for name, size in (("old", 16), ("other", 32)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "the size.h").write_text(f"#define SIZE {size}\n")
    monkeypatch.setenv("CPATH", str(tmp_path / "old"))
    assert lds(compile_file(source, flags=["-Inew"])) == 64
    assert inputs(source, flags=["-Inew"]) == [source, tmp_path / "old/the size.h"]
    if change == "CPATH":
        monkeypatch.setenv("CPATH", str(tmp_path / "other"))
    elif change == "__has_include":
        (tmp_path / "extra.h").touch()
    elif change == "earlier folder":
        (tmp_path / "other").rename(tmp_path / "new")
    else:
        (tmp_path / "other/the size.h").rename(tmp_path / "the size.h")
    assert lds(compile_file(source, flags=["-Inew"])) == 128


def test_a_macro_that_configures_the_headers_is_heeded():
    source = "#include <hip/hip_runtime.h>\n__global__ void k(int *p) { assert(*p); }"
    checked, unchecked = (compile_hip(start + source).kernels[0] for start in ("", "#define NDEBUG\n"))
    kinds = [{each.value_kind for each in kernel.hidden_args} for kernel in (checked, unchecked)]
    assert ["hidden_hostcall_buffer" in each for each in kinds] == [True, False]


def test_double_precision_functions_are_exact_to_double_precision():
    source = """#include <hip/hip_runtime.h>
        extern "C" __global__ void k(double *p) {
          p[0] = exp(p[0]), p[1] = log(p[1]), p[2] = atan2(p[2], 3.0);
        }"""
    code, device = compile_hip(source), Emulator()
    buffer = device.allocate(24)
    device.write(buffer.address, struct.pack("3d", 0.37, 5.5, 0.7))
    launch = Launch(code.kernel("k"), (1, 1, 1), (1, 1, 1), struct.pack("Q", buffer.address))
    assert device.dispatch(device.load(code), launch, Schedule()).finished
    wanted = math.exp(0.37), math.log(5.5), math.atan2(0.7, 3)
    assert struct.unpack("3d", device.read(buffer.address, 24)) == pytest.approx(wanted, rel=1e-15)


def test_the_hip_headers_cover_an_ordinary_kernel():
    code = compile_hip("""
        #include <hip/hip_runtime.h>
        #include <cmath>
        #include <cstdint>
        #include <hip/hip_bf16.h>
        #include <hip/hip_complex.h>
        #include <hip/hip_cooperative_groups.h>
        #include <hip/hip_fp16.h>
        #include <hip/hip_fp8.h>
        __global__ void __launch_bounds__(256, 2) k(float4 *p, half *h, int *count, size_t n) {
          float v = __shfl_xor(expf(p[blockIdx.x].x), 1) + __shfl_down(1.0 * n, 2);
          atomicAdd(&p->y, __bfloat162float(__float2bfloat16(v)));
          __threadfence();
          __syncwarp();
          cooperative_groups::this_thread_block().sync();
          v += float(__hip_fp8_e4m3_fnuz(v)) + hipCabsf(make_hipFloatComplex(v, atan2f(v, 2)));
          v += __shfl_sync(~0ull, v, 0);
          h[atomicCAS(count, 0, min(gridDim.x, 3u))] = __float2half(max(v, 0.f));
        }""")
    assert code.kernels[0].metadata.max_flat_workgroup_size == 256


def test_errors_are_one_sentence(tmp_path):
    with pytest.raises(
        ToolchainError, match=r"^kernel.hip does not build: kernel.hip:2:1: error: [^\n]*nonsense"
    ):
        compile_hip("\nnonsense x;")
    with pytest.raises(ToolchainError, match="invalid instruction"):
        assemble("v_nonsense v0")
    with pytest.raises(ToolchainError, match="undefined"):
        compile_hip("__attribute__((device)) void f(); __attribute__((global)) void k() { f(); }")
    with pytest.raises(ToolchainError, match="Cannot read"):
        compile_file(tmp_path / "missing.hip")


def test_a_wrapped_kernel_has_what_was_asked_for():
    arguments = ("i32", "ptr", "f16", 12, "hidden_group_size_x")
    [kernel] = AsmKernel("", args=arguments, vgprs=12, agprs=4, lds=256, scratch=16).build("gfx942").kernels
    assert [(each.offset, each.size) for each in kernel.metadata.args] == [
        (0, 4),
        (8, 8),
        (16, 2),
        (20, 12),
        (32, 2),
    ]
    descriptor = kernel.descriptor
    assert (descriptor.vgprs, descriptor.agprs, descriptor.group_segment_fixed_size) == (12, 4, 256)
    assert (descriptor.private_segment_fixed_size, descriptor.enable_private_segment) == (16, 1)


def instructions(code):
    function = code.function_at(code.kernels[0].entry)
    listing = decode_range(TARGETS[code.target], code.read(function.address, function.size), function.address)
    return [str(each) for each in listing.instructions]


@pytest.mark.parametrize(
    ("release", "waits"), [("__threadfence()", True), ('asm volatile("buffer_wbl2 sc1")', False)]
)
def test_the_compilers_release_waits_for_its_write_back(release, waits):
    lines = instructions(
        compile_hip(f"""
            #include <hip/hip_runtime.h>
            __global__ void k(volatile int *seen, int *flag) {{
              int value = *seen;
              {release};
              atomicExch(flag, value);
            }}""")
    )
    assert lines[lines.index("buffer_wbl2 sc1") + 1].startswith("s_waitcnt vmcnt(0)") == waits


def test_a_shuffle_may_be_given_a_variable_that_only_its_source_lane_has_set():
    code = compile_hip("""
        #include <hip/hip_runtime.h>
        __global__ void k(int *count, int *out) {
          int first;
          if (threadIdx.x == 5) first = atomicAdd(count, 64);
          out[threadIdx.x] = __shfl(first, 5);
        }""")
    device = Emulator()
    count, out = device.allocate(4), device.allocate(256)
    device.write(count.address, struct.pack("i", 7))
    arguments = struct.pack("QQ", count.address, out.address)
    device.dispatch(device.load(code), Launch(code.kernels[0], (64, 1, 1), (64, 1, 1), arguments), Schedule())
    assert device.read(count.address, 4) == struct.pack("i", 71)
    assert device.read(out.address, 256) == struct.pack("i", 7) * 64
