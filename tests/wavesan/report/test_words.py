"""Reports name memory, threads and fixes as the source does."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl

from engines.findings import FindingKind
from wavesan.report.manual import section_html
from wavesan.triton import emulate

HEADER = "#include <hip/hip_runtime.h>\n"
SOFTMAX = "--grid 4 --block 256 --arg f32[1024] --arg f32[1024]=0"


def test_the_demo_is_told_in_hips_words_and_in_the_order_of_its_fix(wavesan, examples):
    text = wavesan("check", examples / "demo/softmax_racy.hip", SOFTMAX).out
    assert re.search(r"memory  partial\[\d\] \(__shared__ float\[4\]\)", text)
    assert re.search(r"by threadIdx\.x (0 to 63|64 to 127|128 to 191|192 to 255) of blockIdx\.x \d", text)
    assert "fix     Put __syncthreads() before softmax_racy.hip:21." in text
    assert text.index("  read  ") < text.index("  write ")
    assert "docs/reference/findings.md#race" in text


def test_the_page_draws_the_read_before_the_barrier_and_the_write_after_it(wavesan, examples, write):
    write("r.json", wavesan("check", examples / "demo/softmax_racy.hip", SOFTMAX, "--json").out)
    page = wavesan("report r.json --format html").out
    places = {kind: int(x) for x, kind in re.findall(r'<text x="(\d+)"[^>]*>(read|write) softmax', page)}
    assert places["read"] < places["write"]
    assert '<rect class="touched"' in page
    assert 'href="#about-race"' in page and '<div id="about-race"><p>Two accesses race' in page
    assert all(target.startswith("#") for target in re.findall(r'href="([^"]*)"', page))


@pytest.mark.parametrize("kind", FindingKind)
def test_the_manual_explains_every_kind(kind):
    assert section_html(kind).startswith("<p>") and "<h2>" not in section_html(kind)


def test_a_lost_update_is_drawn_in_no_order(wavesan, write):
    write("k.hip", HEADER + "__global__ void count(int *total) { *total += blockIdx.x + 1; }")
    write("r.json", wavesan("check k.hip --grid 2 --block 1 --arg i32[1]=0 --json").out)
    page = wavesan("report r.json --format html").out
    first, second = re.findall(r'<circle class="access" cx="(\d+)"', page)
    assert first == second and "not atomic" in page


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("__global__ void k(int n, float *__restrict__ values)", "values[60] (float32[60] in arg1)"),
        (
            'extern "C" __global__ void k(int n /* count, */,\n  float values[])',
            "values[60] (float32[60] in arg1)",
        ),
        ("template <class T> __global__ void k(int n, T *values)", "values[60] (float32[60] in arg1)"),
    ],
)
def test_global_memory_is_named_by_its_parameter(wavesan, write, declaration, words):
    instance = "template __global__ void k<float>(int, float *);" * declaration.startswith("template")
    write(
        "k.hip", f"{HEADER}{declaration} {{\n  if (threadIdx.x <= n) values[threadIdx.x] = 1;\n}}\n{instance}"
    )
    text = wavesan("check k.hip --grid 1 --block 64 --arg i32=60 --arg f32[60]").out
    assert f"memory  {words}" in text and "guard the access" in text


def test_a_tile_and_its_threads_keep_their_dimensions(wavesan, write):
    source = """
    __global__ void k(float *out) {
      __shared__ float tile[16][17];
      tile[threadIdx.y][threadIdx.x] = threadIdx.x;
      out[blockIdx.y * 256 + threadIdx.y * 16 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
    }
    """
    write("k.hip", HEADER + source)
    text = wavesan("check k.hip --grid 1,2 --block 16,16 --arg f32[512]").out
    assert re.search(r"memory  tile\[\d+\]\[\d+\].* \(__shared__ float\[16\]\[17\]\)", text)
    assert re.search(
        r"threadIdx \(0, (0|4|8|12)\) to \(15, (3|7|11|15)\) of blockIdx.x 0, blockIdx.y \d", text
    )


@pytest.mark.parametrize("launch", ["--grid 1 --block 256", "--grid 4 --block 64"])
@pytest.mark.parametrize(
    "update",
    [
        "*total += x",
        "*total = max(*total, x)",
        "if (x > *total) *total = x",
        "total[x % 2] += 1",
        "total[x % 2] = x",
    ],
)
def test_a_lost_update_asks_for_an_atomic(wavesan, write, update, launch):
    source = f"""
    __global__ void k(const int *in, int *total) {{
      int x = in[blockIdx.x * blockDim.x + threadIdx.x];
      if (threadIdx.x % 64 == 0) {{ {update}; }}
    }}
    """
    write("k.hip", HEADER + source)
    answer = wavesan("check k.hip --arg i32[256]=iota --arg i32[2]=0 --json", launch).json
    assert {each["missing"] for each in answer["findings"]} == {"atomicity"}
    assert "atomicAdd" in answer["findings"][0]["advice"]


def test_threads_that_take_turns_at_an_element_ask_for_a_barrier(wavesan, write):
    source = """
    __global__ void k(int *data, int rounds) {
      #pragma nounroll
      for (int round = 0; round < rounds; ++round) data[(threadIdx.x + 64 * round) % 128] += round + 1;
    }
    """
    write("k.hip", HEADER + source)
    answer = wavesan("check k.hip --grid 1 --block 128 --arg i32[128] --arg i32=2 --json").json
    assert {each["missing"] for each in answer["findings"]} == {"barrier"}


@triton.jit
def early(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    load: tl.constexpr = "global_load_dword $0, $1, off"
    x = tl.inline_asm_elementwise(load, "=v,v", [x_ptr + at], dtype=tl.float32, is_pure=False, pack=1)
    tl.store(out_ptr + at, 2 * x, mask=at < n)


def test_a_fault_in_what_triton_generates_comes_with_a_reproducer(wavesan):
    with emulate() as run:
        early[(1,)](np.ones(256, np.float32), np.zeros(256, np.float32), 200, BLOCK=256)
    report = run.report()
    assert "the compiler's" in report.errors[0].advice
    [folder] = [note.partition(" holds ")[0] for note in report.notes if "Triton's authors" in note]
    again = wavesan(f"check {folder}/recipe.toml --json").json["findings"]
    assert [each["accesses"][0]["offset"] for each in again] == [
        it.accesses[0].offset for it in report.findings
    ]
