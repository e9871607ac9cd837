import codecs
import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest

import wavesan as package
from wavesan.recipe.model import recipe_schema

SCHEMA = Path(package.__file__).with_name("recipe.schema.json")


@pytest.fixture
def recipe(kernels, write):
    def make(top="", launch="", name="r.toml"):
        text = f"""
            source = "{kernels}"
            {top}
            [[launch]]
            kernel = "add"
            grid = [1]
            block = [64]
            args = ["i32[64]=1", "i32[64]=0", "i32=2"]
            {launch}
            """
        return write(name, text)

    return make


def test_the_published_schema_is_current_and_takes_the_examples(examples):
    schema = json.loads(SCHEMA.read_text())
    assert schema == json.loads(json.dumps(recipe_schema())), (
        "run: python -m wavesan.recipe.model > wavesan/recipe.schema.json"
    )
    recipes = list((examples / "nightly/recipes").glob("*.toml"))
    assert len(recipes) == 9
    for path in recipes:
        jsonschema.validate(tomllib.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"object": "a", "engin": "exact"}, schema)


def test_how_a_recipe_was_saved_changes_nothing(wavesan, recipe):
    path = recipe('engine = "Exact"\npolicy = "STRICT"\ndevice = " Emulator"\nexpect = { verdict = "Pass" }')
    text = path.read_text().replace("\n", "\r\n")
    for data in (
        codecs.BOM_UTF8 + text.encode(),
        text.encode("utf-16"),
        ("# Größe\r" + text).encode("cp1252"),
    ):
        path.write_bytes(data)
        report = wavesan("check r.toml --json").json
        assert (report["verdict"], report["engine"], report["expected"]) == ("pass", "exact", "pass")


@pytest.mark.parametrize(
    ("top", "launch", "words"),
    [
        ('engin = "exact"', "", "unknown key 'engin'; did you mean 'engine'?"),
        ("", "LDS = 1", "unknown key 'LDS' in launch[0]; did you mean 'lds'?"),
        ('expect = { verdict = "pas" }', "", "did you mean 'pass'?"),
        ('seed = "many"', "", "seed must be a whole number, not text"),
        ("policy = strict", "", "text needs quotes"),
        ("policy = \u201cstrict\u201d", "", "curly quotes"),
        ("version = 2", "", "its format is version 2"),
        ('object = "a.hsaco"', "", "exactly one of"),
        (
            "",
            '[[launch]]\nkernel = "add"\ngrid = 1\nblock = 1',
            "launch[1]: add(int const*, int*, int) takes 3",
        ),
        ('suppressions = "none.toml"\nsetup = "make"', "", "make it with `make`"),
    ],
)
def test_validation_names_what_is_wrong(wavesan, recipe, top, launch, words):
    recipe(top, launch)
    answer = wavesan("check r.toml --validate --json")
    assert answer.code == 2
    assert answer.json["error"].startswith("r.toml")
    assert words in answer.json["error"]


def test_validation_runs_nothing(wavesan, recipe):
    recipe()
    assert wavesan("check r.toml --validate --save out --json").json["valid"]
    assert not Path("out").exists()


def test_expectations(wavesan, recipe):
    def check(expect):
        recipe(f"expect = {{ {expect} }}")
        answer = wavesan("check r.toml --json")
        return answer.code, answer.json["verdict"]

    assert check('outputs = [{ buffer = "arg1", equals = "i32[64]=3" }]') == (0, "pass")
    assert check('outputs = [{ buffer = "arg1", equals = "f32[64]=3.1", atol = 0.2 }]') == (0, "pass")
    assert check('outputs = [{ buffer = "arg1", equals = "i32[64]=4" }]') == (1, "fail")
    assert check("dispatches = 2") == (3, "not_checked")
    assert check("dispatches = { reverse = 1 }") == (3, "not_checked")
    assert check('verdict = "fail"') == (1, "pass")
    recipe('kernels = ["add", "reverse"]')
    assert "'reverse' ran" in wavesan("check r.toml --json").json["reason"]


def test_several_recipes_give_the_worst_verdict(wavesan, recipe):
    recipe(name="a.toml")
    recipe("expect = { dispatches = 0 }", name="b.toml")
    answer = wavesan("check a.toml b.toml --json")
    assert (answer.code, answer.json["verdict"]) == (3, "not_checked")
    assert [report["name"] for report in answer.json["reports"]] == ["a", "b"]


def test_strict_with_load_only_is_refused_with_both_remedies(wavesan, kernels, write):
    write("r.toml", f'source = "{kernels}"')
    for flags in ("--validate", ""):
        answer = wavesan("check r.toml", flags)
        assert answer.code == 2
        assert "[[launch]]" in answer.err
        assert 'policy = "lenient"' in answer.err


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
def test_lenient_with_load_only_gives_a_static_verdict(wavesan, examples, engine):
    recipes = examples / "nightly/recipes"
    report = wavesan("check", recipes / "load-only.toml", f"--engine {engine} --json").json
    assert (report["verdict"], report["static"], report["coverage"]["dispatches"]) == ("pass", True, 0)
    assert f"Static verdict: all {report['coverage']['sites']} sites" in report["reason"]
    empty = wavesan("check", recipes / "load-only-no-sites.toml", f"--engine {engine}")
    assert (empty.code, "trivially clean" in empty.out) == (0, True)


def test_init_makes_a_load_only_object_dispatch(wavesan, kernels):
    assert wavesan("compile", kernels, "-o 'odd \"name\".hsaco'").code == 0
    assert wavesan("init 'odd \"name\".hsaco' --kernel only_dynamic -o sub/r.toml").code == 0
    report = wavesan("check sub/r.toml --json").json
    assert (report["verdict"], report["coverage"]["dispatches"]) == ("pass", 1)
    assert "exists already" in wavesan("init", kernels, "-o sub/r.toml").err
    assert tomllib.loads(wavesan("init", kernels).out)["launch"][0]["kernel"] == "add"


DRIVERS = {
    "only loads": ("int main() { return hipModuleLoad(); }", "", True),
    "launch in dead code": (
        "int unused() { return hipModuleLaunchKernel(); } int main() { return hipModuleLoad(); }",
        "",
        True,
    ),
    "launches": (
        "int main(int n) { return n > 5 ? hipModuleLaunchKernel() : hipModuleLoad(); }",
        "-O2",
        False,
    ),
    "stripped": ("int f() { return hipModuleLaunchKernel(); } int main() { return f(); }", "-s", False),
    "through a table": (
        "int f() { return hipModuleLaunchKernel(); } int (*t[])() = {f}; int main() { return t[0](); }",
        "-no-pie -fno-pic",
        False,
    ),
    "large code model": ("int main() { return hipModuleLaunchKernel(); }", "-mcmodel=large", False),
    "in a constructor": (
        "__attribute__((constructor)) void f() { hipModuleLaunchKernel(); } int main() {}",
        "-fno-plt",
        False,
    ),
    "looks names up": ('void *dlsym(void *, char *); int main() { return !dlsym(0, "x"); }', "", False),
    "starts a child": ('int system(const char *); int main() { return system("true"); }', "", False),
}


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """A library with the name of HIP's, to link drivers against. They are read, never run."""
    library = tmp_path_factory.mktemp("runtime") / "libamdhip64.so"
    source = "int hipModuleLoad() { return 0; } int hipModuleLaunchKernel() { return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True)
    return library.parent


@pytest.mark.parametrize("name", DRIVERS)
def test_a_command_is_refused_only_if_it_certainly_cannot_launch(wavesan, write, runtime, name):
    body, flags, refused = DRIVERS[name]
    source = f"int hipModuleLoad(), hipModuleLaunchKernel(); {body}"
    command = ["cc", "-w", *flags.split(), "-xc", "-", "-o", "app", f"-L{runtime}", "-lamdhip64"]
    subprocess.run(command, input=source, text=True, check=True)
    write("r.toml", 'command = ["./app"]')
    answer = wavesan("check r.toml --validate")
    assert answer.code == (2 if refused else 0)
    assert ("can reach no kernel launch" in answer.err and "lenient" in answer.err) == refused
    assert wavesan("check r.toml --validate --policy lenient").code == 0


def test_a_script_is_left_for_the_run_to_decide(wavesan, write):
    write("go.sh", "#!/bin/sh\n")
    write("r.toml", 'command = ["./go.sh"]')
    write("s.toml", f'command = ["{shutil.which("sh")}", "go.sh"]')
    assert wavesan("check r.toml s.toml --validate").code == 0
