"""Follows a page of the manual as a reader would. `make docs` runs it to refresh the output that is shown.

The fenced blocks of a page are taken in order, in one empty folder that has a link to `examples/`:

- A block whose first line is a comment with only a file name is saved under that name.
- A `diff` block is applied to the file that its `--- NAME` line names.
- In a `console` block, each line that starts with `$ ` is run, and the lines below it are its output.

`python -m tools.doc_examples PAGE...` refreshes only those pages.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

_FILE_NAME = re.compile(r"(?:#|//) ([\w-]+\.\w+)\n")
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_FIRST_USE = re.compile(r"^wavesan: .* on first use.*\n", re.MULTILINE)
_ENVIRONMENT = {"PYTHONUNBUFFERED": "1", "PYTHONWARNINGS": "ignore"}
_SECONDS = 600


@dataclass(frozen=True)
class CommandRun:
    command: str
    shown: str
    printed: str
    span: tuple[int, int]  # of `shown`, in the page


def pages_with_commands() -> list[Path]:
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    return [page for page in pages if "```console\n" in page.read_text()]


def follow(text: str, folder: Path) -> Iterator[CommandRun]:
    (folder / "examples").symlink_to(ROOT / "examples")
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        if name := _FILE_NAME.match(body):
            (folder / name[1]).write_text(body)
        elif language == "diff":
            _apply(body, folder)
        elif language == "console":
            for each in _COMMAND.finditer(text, *block.span(2)):
                yield CommandRun(each[1], each[2], _run(each[1], folder), each.span(2))


def _apply(diff: str, folder: Path) -> None:
    header, *lines = diff.splitlines(keepends=True)
    file = folder / header.removeprefix("--- ").strip()
    before = "".join(line[1:] or line for line in lines if not line.startswith("+"))
    after = "".join(line[1:] or line for line in lines if not line.startswith("-"))
    text = file.read_text()
    if text.count(before) != 1:
        raise ValueError(f"This diff does not match exactly one place in {file.name}:\n{diff}")
    file.write_text(text.replace(before, after))


def _run(command: str, folder: Path) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-c", command],
        cwd=folder,
        env={**os.environ, **_ENVIRONMENT, "PATH": path, "TRITON_CACHE_DIR": str(folder / ".triton")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_SECONDS,
        check=False,
    )
    return _FIRST_USE.sub("", done.stdout).replace(f"{folder}/", "").replace(f"{ROOT}/", "")


def without_times(output: str) -> str:
    return re.sub(r"; [\d.]+ s$", "", output, flags=re.MULTILINE)


def refresh(page: Path) -> None:
    text = page.read_text()
    with tempfile.TemporaryDirectory() as folder:
        runs = list(follow(text, Path(folder).resolve()))
    for run in reversed(runs):
        text = text[: run.span[0]] + without_times(run.printed) + text[run.span[1] :]
    page.write_text(text)


if __name__ == "__main__":
    for each in [Path(name) for name in sys.argv[1:]] or pages_with_commands():
        refresh(each)
