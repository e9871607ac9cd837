import json
import signal
import subprocess
import sys

import pytest

from cdna.asmkernel import AsmKernel
from patcher.cli import app
from patcher.outcome import RequestError
from tests.cdna.codeobject.test_containers import bundle
from tests.patcher.test_transaction import kernel
from tests.wavesan_support.test_bounded import until
from wavesan_support.commandline import invoke


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAVESAN_QUARANTINE", "quarantine")
    other = kernel()[:48] + b"\x3f" + kernel()[49:]
    mixed = bundle({"gfx90a": other, "gfx942": kernel(target="gfx942"), "gfx950": kernel("_Z4gemmPf")})
    for name, data in {
        "k": kernel(),
        "cut": kernel()[:900],
        "text": b"hello\n",
        "other": other,
        "mixed": mixed,
    }.items():
        (tmp_path / name).write_bytes(data)


@pytest.fixture
def run(capsys):
    def run(line):
        """Both forms must give the same exit code."""
        code = invoke(app, line.split(), "patcher", (RequestError,))
        text = "".join(capsys.readouterr())
        assert invoke(app, [*line.split(), "--json"], "patcher", (RequestError,)) == code
        document = json.loads(capsys.readouterr().out)
        assert document["version"] == 1
        return code, document, text

    return run


def test_apply_validate_inspect(run, tmp_path):
    code, document, text = run("apply k -o out --fail-closed")
    assert (code, document["outcome"], document["quarantine"]) == (0, "modified", None)
    [entry] = document["kernels"]
    assert entry["name"] == "k" and entry["sites"] == entry["patched"] > 0
    assert "wrote out" in text
    assert run("validate k out")[0] == 0
    code, document, text = run("inspect out")
    assert (
        document["objects"][0]["patched"]["engine"] == "record-replay" and "patched for record-replay" in text
    )
    (tmp_path / "stranger").write_bytes(AsmKernel("s_nop 3", name="k").build().data)
    for pair in ("stranger out", "k cut", "k text", "k mixed", "k ."):
        code, document, text = run(f"validate {pair}")
        assert (code, document["valid"]) == (1, False) and "rejected" in text


def test_inspect_a_container(run):
    code, document, text = run("inspect mixed")
    assert (code, [each["skipped"] for each in document["objects"]]) == (0, [True, True, False])
    assert [(each["demangled"], each["lds"]) for each in document["kernels"]] == [("gemm(float*)", 4096)]
    assert "gfx90a" in text and "gemm(float*)" in text
    older = document["objects"][1]["sha256"][:12]
    assert run(f"inspect mixed --object {older}")[1]["kernels"][0]["name"] == "k"
    assert "skipped 2 objects" in run("apply mixed -o out --kernel gemm")[2]


@pytest.mark.parametrize(
    ("name", "outcome"), [("cut", "malformed"), ("text", "malformed"), ("other", "unsupported")]
)
def test_bad_input_is_an_outcome(run, tmp_path, name, outcome):
    for line in (f"inspect {name}", f"validate {name} k", f"apply {name} -o out"):
        code, document, text = run(line)
        assert (code, document["outcome"]) == (3, outcome)
        assert f"{outcome}: {document['reason']}" in text
    assert document["quarantine"] in text and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "line",
    [
        *(
            "apply k",
            "apply missing -o out",
            "apply . -o ../out",
            "apply k -o k",
            "apply k -o out --engine exact",
        ),
        *("apply k -o out --kernel nope", "apply k -o out --timeout 0", "apply k -o out --timeout nan"),
        *(
            "apply k -o out --target gfx942",
            "apply mixed -o out --object ffffffffff",
            "apply k -o out --force-rung x",
        ),
        *("inspect missing", "inspect k --kernel nope", "validate k missing", "frobnicate"),
    ],
)
def test_wrong_usage_is_one_sentence_and_leaves_nothing(run, tmp_path, line):
    code, document, text = run(line)
    assert (code, text) == (2, f"patcher: {document['error']}\n")
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_interruption_leaves_nothing(tmp_path, number, code):
    script = """
import signal
from patcher import cli, transaction
from functools import partial
import time
signal.signal(signal.SIGINT, signal.default_int_handler)
call = transaction.bounded.call
def stall(job, limits, **_):
    return call(partial(time.sleep, 600), limits, stop=lambda: open("started", "w").close())
transaction.bounded.call = stall
cli.main()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, "apply", "k", "-o", "out"], stderr=subprocess.PIPE
    ) as process:
        until((tmp_path / "started").exists)
        process.send_signal(number)
        assert process.stderr.read().count(b"\n") == 1
    assert process.returncode == code and len(list(tmp_path.iterdir())) == 6
