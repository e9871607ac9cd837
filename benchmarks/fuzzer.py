"""The patcher's fuzzer beside that of the first release, each on one core and from its own seeds.

`python -m benchmarks.fuzzer SECONDS` runs both for longer. The release comes from this repository's history.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil

from wavesan_support.commandline import print_table
from wavesan_support.limits import MIB

_ROOT = Path(__file__).parents[1]
_RELEASE = "487dd2e"
_SECONDS = 60
_COMPARED = "compared on the emulator"


def _unpack_release(tree: Path) -> bool:
    archive = subprocess.run(["git", "-C", _ROOT, "archive", _RELEASE], capture_output=True)
    if archive.returncode:
        return False
    # Its own entry points must hide the installed ones, whose modules it does not have.
    (about := tree / "wavesan-0.dist-info").mkdir(parents=True)
    subprocess.run(["tar", "-xC", tree], input=archive.stdout, check=True)
    groups = tomllib.loads((tree / "pyproject.toml").read_text())["project"]["entry-points"]
    (about / "METADATA").write_text("Name: wavesan\nVersion: 0\n")
    with (about / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *(f"{name} = {value}" for name, value in points.items()), sep="\n", file=file)
    return True


def _row(name: str, tree: Path, folder: Path, seconds: float) -> tuple[float, tuple[str, ...]]:
    """The inputs a second, and the row that shows them."""
    command = [sys.executable, "-c", "from fuzz.cli import main; main()", "run", "patcher", "--json"]
    command += ["--seed", "1", "--seconds", str(seconds), "--corpus", str(folder / "corpus")]
    environment = os.environ | {"PYTHONPATH": str(tree), "WAVESAN_QUARANTINE": str(folder / "quarantine")}
    process, memory = psutil.Popen(command, cwd=tree, env=environment, stdout=subprocess.PIPE), 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            figures = json.loads(process.communicate(timeout=1)[0])
            break
        with suppress(psutil.NoSuchProcess):
            memory = max([memory, *(child.memory_info().rss for child in process.children())])
    rate, share = figures["executions_per_second"], figures["reached"][_COMPARED]
    counts = figures["edges"], memory // MIB, len(figures["findings"])
    return rate, (name, f"{rate:.1f}", f"{share:.0%}", *(f"{count:,}" for count in counts))


def main(seconds: float = _SECONDS) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rate, row = _row("this tree", _ROOT, folder / "ours", seconds)
        rows = [
            (f"fuzz run patcher, {seconds:g} s", "inputs a second", "compared", "edges", "MiB", "findings"),
            row,
        ]
        if _unpack_release(folder / "release"):
            peer, row = _row(f"the release, {_RELEASE}", folder / "release", folder / "peer", seconds)
            rows += [row, ("against the release", f"{rate / peer:.1f}", "", "", "", "")]
        else:
            print(f"This checkout has no commit {_RELEASE}, so there is no peer.")
    print_table(rows)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
