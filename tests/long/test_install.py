"""wavesan works outside the checkout, installed from a wheel or from a git URL. Nothing is downloaded."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.wavesan.server.building import PROGRAMS, build_program
from tests.wavesan.server.running import IREE_RUN_MODULE, compile_for_iree

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def call(*command, **settings):
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=-1, **settings).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it would be if all of it were committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    call("git", "init", "--quiet", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "All", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subjects")
    build_program(PROGRAMS / "scenes.hip", folder)
    compile_for_iree(PROGRAMS / "layer.mlir", folder / "layer.vmfb")
    shutil.copy(ROOT / "tests/wavesan/kernels.hip", folder)
    return folder


def environment_without_wavesan(folder):
    """A new virtual environment that sees this one's packages, but not the hook of its editable install."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "wavesan" not in entry.name and entry.name != "__pycache__":
            (packages / entry.name).symlink_to(entry)
    return folder / "bin"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installation_runs_programs(repository, subjects, way, hip_runtime, tmp_path):
    commands = environment_without_wavesan(tmp_path / "venv")
    pip, source = [commands / "python", "-m", "pip"], f"git+{repository.as_uri()}"
    if way == "wheel":  # by way of the source distribution, as a release is built
        script = f"from setuptools import build_meta; build_meta.build_sdist({str(tmp_path)!r})"
        call(commands / "python", "-c", script, cwd=repository)
        call(*pip, "wheel", *OFFLINE, "--wheel-dir", tmp_path, *tmp_path.glob("*.tar.gz"))
        (source,) = tmp_path.glob("*.whl")
    call(*pip, "install", *OFFLINE, source, cwd=tmp_path)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    settings = {"cwd": subjects, "env": environment}
    where = call(commands / "python", "-c", "import wavesan; print(wavesan.__file__)", **settings)
    assert where.startswith(str(tmp_path))

    def verdict(verb, *words):
        result = subprocess.run([commands / "wavesan", verb, "--json", *words], stdout=-1, **settings)
        report = json.loads(result.stdout)
        print(way, verb, *words, "->", report["reason"])
        return report["verdict"]

    assert verdict("run", "--", "./scenes", "event_wait") == "pass"
    assert verdict("run", "--", "./scenes", "event_wait", "bug") == "fail"
    launch = "--kernel reverse* --grid 1 --block 128 --arg i32[128] --arg i32=0"
    assert verdict("check", "kernels.hip", *launch.split()) == "fail"
    checking = [commands / "wavesan", "check", "kernels.hip", *launch.split()]
    text = subprocess.run(checking, stdout=-1, text=True, **settings).stdout
    page = Path(re.search(r"see +(.*)#race", text)[1])
    assert page.is_relative_to(tmp_path) and "\n## race\n" in page.read_text()
    iree = [IREE_RUN_MODULE, "--device=hip", "--module=layer.vmfb"]
    iree += ["--input=32x64xf32=1", "--input=64x64xf32=1", "--output=@out.npy"]
    assert verdict("run", "--", *iree) == "pass"
    call(
        commands / "python",
        "-c",
        "from wavesan.devices import selftest; selftest.record().touch()",
        **settings,
    )
    assert verdict("run", "--device", "hip", "--", *iree) == "pass"
    assert list(Path(where).parents[1].glob("corpora/adversarial/*"))
