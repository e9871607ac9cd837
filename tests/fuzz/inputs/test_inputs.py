import itertools
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from cdna.device import Capability
from cdna.emulator import Emulator
from fuzz.cli import app
from fuzz.inputs.cases import Extra, InputCase, cases, parse_case
from fuzz.inputs.placement import InputCheck, Placement, canary
from fuzz.inputs.plan import load_plan
from fuzz.inputs.search import open_harness, search
from fuzz.inputs.trial import InputHarness
from wavesan.api import check_recipe
from wavesan.launch.arrays import ArrayLayout, dtype_of
from wavesan.launch.elements import TYPES
from wavesan.recipe.formulas import evaluate, fill
from wavesan.recipe.space import FuzzSpace
from wavesan_support.commandline import UsageError, invoke

EXAMPLES = Path(__file__).parents[3] / "examples/fuzz"
DIVERGENT_BARRIER = (
    "if (row < m && col < n)",
    "if (__builtin_amdgcn_readfirstlane(ty) == 0) __syncthreads(); left[ty][tx] = sum; __syncthreads();"
    "sum = ((volatile float *)left[ty])[tx]; if (row < m && col < n)",
)
FIND_PEAK = "float peak = -INFINITY;"
# An element between this row and the next, which no page boundary can guard.
GAP = "(row + 1 < rows && stride > cols ? in[cols] : in[0])"
ONLY_ONE_CHECK = {
    InputCheck.NAN: ("float sum = 0;", f"float sum = 0 * (row ? 0 : {GAP});"),
    InputCheck.LARGE: (FIND_PEAK, f"float peak = fmaxf(-INFINITY, {GAP});"),
    InputCheck.TIGHT: (FIND_PEAK, f"{FIND_PEAK} (void)*(const volatile float *)(in + cols);"),
}
ONLY_ONE_EXTRA = {
    Extra.MANY_TILES: ("row += gridDim.x", "row += rows"),
    Extra.NEGATIVE: (FIND_PEAK, "float peak = -50;"),
    Extra.MASKED: ("sum += __expf(in[i] - peak)", "sum += __expf(in[i] - peak) + (in[i] - in[i])"),
}


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "my kernels"))


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


@pytest.fixture
def run(capsys):
    def run(*words):
        code = invoke(app, ["run", "kernel", *words, "--json"], "fuzz")
        return code, json.loads(capsys.readouterr().out)

    return run


def first(plan, count, **options):
    return list(itertools.islice(cases(plan, 0, **options), count))


@pytest.mark.parametrize("name", sorted(str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*.toml")))
def test_correct_kernels_pass(run, name):
    code, document = run(name, "--cases", "12")
    assert (code, document["verdict"], sum(document["passed"].values())) == (0, "pass", 12)


@pytest.mark.parametrize("check", InputCheck)
def test_each_check_has_a_defect_that_only_it_finds(check):
    edit("softmax.hip", *ONLY_ONE_CHECK[check])
    plan = load_plan(Path("softmax.toml"), {})
    with open_harness(plan) as harness:
        finders = {
            each
            for each in InputCheck
            if any(harness.run(case, (each,)) for case in first(plan, 15, extras=False))
        }
    assert finders == {check}


@pytest.mark.parametrize("extra", Extra)
def test_each_extra_has_a_defect_that_only_it_finds(extra):
    edit("softmax.hip", *ONLY_ONE_EXTRA[extra])
    plan = load_plan(Path("softmax.toml"), {})
    drawn = first(plan, 60)
    with open_harness(plan) as harness:
        others = [case for case in drawn[:35] if case.extra is not extra]
        assert search(harness, others).passed.total() == len(others)
        assert search(harness, [case for case in drawn if case.extra is extra]).failure


def test_extras_leave_the_other_cases_as_they_were():
    plan = load_plan(Path("softmax.toml"), {})
    drawn = first(plan, 400)
    ordinary = [case for case in drawn if case.extra is None]
    assert ordinary == first(plan, len(ordinary), extras=False)
    assert {case.extra for case in drawn} == {None, *Extra}
    assert sum((case.sizes["cols"] + 2) % 32 <= 4 for case in ordinary) > len(ordinary) / 2
    assert all(parse_case(str(case), plan) == case for case in drawn)


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
def test_a_race_shrinks_and_its_command_reproduces_it(run, engine, capsys):
    edit("gemm.hip", "[tx];\n    __syncthreads();", "[tx];")
    code, document = run("gemm.toml", "--engine", engine)
    assert (code, document["findings"][0]["kind"]) == (1, "race")
    # The race needs a second trip round the loop.
    assert document["case"].startswith("m=1,n=1,k=17,padding=0,")
    words = shlex.split(document["command"])
    assert run(*words[3:])[1]["reason"] == document["reason"]
    assert invoke(app, words[1:], "fuzz") == 1
    assert "gemm.hip:" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("i < cols; i += 64) out", "i <= cols; i += 64) out", "wrote outside y"),
        ("i < cols; i += 64) out", "i < cols - 1; i += 64) out", "y differs"),
        ("row < rows;", "row < rows - 9;", "y differs"),
        ("/ sum;", "/ sum, ((float *)in)[i] = 0;", "changed x"),
    ],
)
def test_defects_show_without_a_reference(run, old, new, words):
    edit("softmax.toml", 'reference = "reference.py:softmax"', "")
    edit("softmax.hip", old, new)
    code, document = run("softmax.toml")
    assert code == 1 and words in document["reason"]


def test_a_warning_is_shown_with_its_case_and_ends_nothing(run):
    edit("gemm.hip", *DIVERGENT_BARRIER)
    code, document = run("gemm.toml", "--cases", "3")
    assert (code, document["verdict"], document["passed"]) == (0, "warn", {"ordinary": 3})
    assert "gemm.hip:16" in document["warnings"][0]["place"]


def test_an_ordinary_recipe_is_fuzzed_as_it_stands(run):
    launch = '[[launch]]\ngrid = [1]\nblock = [64]\nargs = ["f32[8]", "f32[{}]", "i32=1", "i32=8", "i32=8"]'
    for size, code in [(8, 0), (7, 1)]:
        Path("plain.toml").write_text(f'source = "softmax.hip"\n{launch.format(size)}')
        assert run("plain.toml", "--cases", "3")[0] == code


def test_a_run_that_cannot_be_watched_does_not_pass(run):
    edit("softmax.hip", "row += gridDim.x", "row += 0, __builtin_amdgcn_s_sleep(0), ++*(volatile int *)y")
    edit("softmax.toml", "buffers =", "timeout = 0.01\nbuffers =")
    code, document = run("softmax.toml", "--case", "rows=1,cols=200,padding=0")
    assert code in (1, 3) and document["verdict"] != "pass"


class OtherDevice:
    """The emulator with no events, no tight allocation and no guard zones."""

    capabilities = Capability.INTERRUPTS

    def __init__(self):
        self.emulator = Emulator()

    def __getattr__(self, name):
        return getattr(self.emulator, name)


@pytest.mark.parametrize("correct", [True, False])
def test_the_checks_need_nothing_of_the_emulator(correct):
    edit("softmax.hip", "/ sum;", "/ sum;" if correct else "/ sum, out[cols] = 1;")
    plan = load_plan(Path("softmax.toml"), {"engine": "record-replay"})
    case = InputCase({"rows": 1, "cols": 5, "padding": 0}, {"x": 4, "y": 4}, 0)
    harness = InputHarness(plan, plan.job(plan.space.names(case.sizes), 0), OtherDevice())
    assert (harness.run(case) is None) == correct


@pytest.mark.parametrize("device", [Emulator, OtherDevice])
def test_buffers_have_their_alignment_and_no_more(device):
    for check in InputCheck:
        placement = Placement(
            device(),
            FuzzSpace(),
            InputCase({}, {"x": 16}, 0),
            check,
            {"x": ArrayLayout(TYPES["f32"], (5,))},
            {},
        )
        address = placement.allocate(20, "x").address
        assert (address + 32) % 4096 == 0 if check is InputCheck.TIGHT else address % 32 == 16


def test_canaries():
    def value(name, check):
        return float(np.frombuffer(canary(TYPES[name], check), dtype_of(TYPES[name]))[0])

    assert all(
        np.isnan(value(name, InputCheck.NAN))
        for name in ("f16", "bf16", "f32", "f64", "f8e4m3", "f8e4m3fnuz")
    )
    largest = {"f32": 2.0**100, "bf16": 2.0**100, "f16": 65504, "f8e4m3": 448, "i8": 127, "u32": 2**32 - 1}
    assert {name: value(name, InputCheck.LARGE) for name in largest} == largest


def test_formulas():
    assert fill({"a": ["${cdiv(n, 64)}", "f32[${2 * n},${pow2(n)}]", 3]}, {"n": 65}) == {
        "a": [2, "f32[130,128]", 3]
    }
    assert evaluate("1 / n if n % 2 == 0 else -n", {"n": 4}) == 0.25
    for formula in ("__import__('os')", "n.real", "n ** n", "n // 0", "(", "m", "'a'", "min()"):
        with pytest.raises(UsageError):
            evaluate(formula, {"n": 4})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rows = [1, 5]", "rows = [5, 1]", "least, greatest"),
        ("cols + padding", "cols + pading", "padding"),
        ("cols + padding", "cols - 1", "stride"),
        ('outputs = ["y"]', 'outputs = ["z"]', "no buffer named 'z'"),
        ('outputs = ["y"]', 'outputs = ["y"]\nrequire = ["rows > 9"]', "require"),
        ("rtol", "rtoll", "rtol"),
        ("[4, 16, 256]", "[3]", "powers of two"),
        (".py:softmax", ".py:absent", "Cannot load"),
        (".py:softmax", ".py:gemm", "raised TypeError"),
        (".py:softmax", ".py:reduce", "must give"),
        ("buffers =", 'engine = "waitcheck"\nbuffers =', "runs nothing"),
    ],
)
def test_a_wrong_recipe_is_one_sentence(run, old, new, words):
    edit("softmax.toml", old, new)
    code, document = run("softmax.toml")
    assert code == 2 and words in document["error"]


@pytest.mark.parametrize("name", ["softmax", "transpose", "gemm"])
def test_a_plain_check_runs_one_case_and_says_which(name):
    report = check_recipe(f"{name}.toml")
    assert report.verdict == "pass" and f"`fuzz run kernel {name}.toml`" in report.notes[0]


def test_a_plain_check_takes_the_example_or_else_the_greatest_sizes():
    edit("gemm.hip", "[tx];\n    __syncthreads();", "[tx];")
    report = check_recipe("gemm.toml")
    assert report.verdict == "fail" and "m=34,n=34,k=66,padding=3" in report.notes[0]
    edit("gemm.toml", "outputs", "example = { k = 16 }\noutputs")
    report = check_recipe("gemm.toml")
    assert report.verdict == "pass" and "m=34,n=34,k=16,padding=3" in report.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("outputs", 'require = ["k < 9"]\noutputs', "`example` .* `fuzz run kernel gemm.toml`"),
        ("outputs", "example = { kk = 1 }\noutputs", "no size"),
        ("f32[${m},${k}]", "@a.npy", "rows of a .* `fuzz run kernel gemm.toml`"),
        ('a = "k + padding"', 'a = "k - 1"', "rows of a"),
        ("buffers =", 'expect.outputs = [{ buffer = "a", equals = "f32[34,66]" }]\nbuffers =', "rows of a"),
    ],
)
def test_a_plain_check_that_has_no_case_says_what_to_run(old, new, words):
    edit("gemm.toml", old, new)
    with pytest.raises(UsageError, match=words):
        check_recipe("gemm.toml")


def test_a_warning_that_the_recipe_forbids_fails_and_shrinks(run):
    edit("gemm.hip", *DIVERGENT_BARRIER)
    edit("gemm.toml", "outputs", 'forbid = ["divergent-barrier"]\noutputs')
    code, document = run("gemm.toml")
    assert (
        code == 1
        and "divergent-barrier" in document["reason"]
        and document["case"].startswith("m=1,n=1,k=1,")
    )


def test_a_wide_range_is_drawn_at_every_scale(run):
    drawn = [case.sizes["cols"] for case in first(load_plan(Path("variants/layer_norm.toml"), {}), 200)]
    assert {size.bit_length() for size in drawn} == set(range(1, 13))
    edit("variants/layer_norm.hip", "quads * 4", "(quads & 255) * 4")
    code, document = run("variants/layer_norm.toml")
    assert code == 1 and document["case"].startswith("rows=1,cols=1024,")
