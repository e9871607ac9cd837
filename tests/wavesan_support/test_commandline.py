import json
import os
import subprocess
import sys

import pytest

from wavesan_support.commandline import ExitCode, JsonFlag, UsageError, counted, invoke, new_app, printable

app = new_app("For tests.")
ERRORS = {
    "usage": UsageError("No."),
    "own": KeyError("No."),
    "bug": ValueError("a\nb"),
    "stop": KeyboardInterrupt(),
}


@app.command()
def act(how: str, count: int = 0, as_json: JsonFlag = False) -> ExitCode:
    if how in ERRORS:
        raise ERRORS[how]
    return ExitCode.FOUND


@pytest.mark.parametrize(
    ("line", "code"),
    [("usage", 2), ("own", 2), ("x --count y", 2), ("x --what", 2), ("", 2), ("bug", 4), ("stop", 130)],
)
def test_every_error_is_one_line_and_one_object(line, code, capsys):
    assert invoke(app, [*line.split(), "--json"], "tool", (KeyError,)) == code
    out, err = capsys.readouterr()
    assert json.loads(out) == {"version": 1, "error": err.removeprefix("tool: ").rstrip("\n")}
    assert err.count("\n") == 1


def test_exit_codes_and_help(capsys):
    assert [invoke(app, line, "tool") for line in (["x"], ["--help"], [])] == [1, 0, 2]
    assert capsys.readouterr().out.count("Usage: tool") == 2
    assert invoke(app, ["usage", "--", "--json"], "tool") == 2
    assert capsys.readouterr().out == ""


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", "from quarantine.cli import main; main()", "list", "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_wording():
    assert printable("a\x1b[2Jb\n") == "a\\x1b[2Jb\n"
    assert [counted(2, noun) for noun in ("entry", "key", "access")] == ["2 entries", "2 keys", "2 accesses"]
