import json
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from engines.findings import Access, Bytes, Finding, FindingKind, Missing, Severity
from wavesan.cli import app
from wavesan_support.commandline import invoke

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass
class Answer:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def wavesan(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAVESAN_DEBUG", "1")

    def run(*words):
        arguments = [
            part for word in words for part in (shlex.split(word) if type(word) is str else [str(word)])
        ]
        capsys.readouterr()
        code = invoke(app, arguments, "wavesan")
        return Answer(code, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    def make(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return make


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture(scope="session")
def kernels():
    """A source file of small kernels, compiled once for all tests."""
    return Path(__file__).with_name("kernels.hip")


@pytest.fixture(scope="session")
def race():
    """Makes a finding without running anything."""

    def make(write=0x100, read=0x200, kernel="k", file="k.hip", **changes):
        def site(offset, action, wave):
            place = {"file": file, "line": offset // 16, "workgroup": (0, 0, 0), "wave": wave}
            return Access(
                kernel=kernel, offset=offset, instruction=f"ds_{action}_b32 v0, v1", action=action, **place
            )

        fields = {
            "kind": FindingKind.RACE,
            "severity": Severity.ERROR,
            "space": "lds",
            "missing": Missing.BARRIER,
            "group": "g",
            "accesses": (site(write, "write", 0), site(read, "read", 1)),
            "bytes": Bytes(buffer=None, start=4, size=4),
            "message": "No barrier lies between them.",
        }
        return Finding(**fields | changes)

    return make
