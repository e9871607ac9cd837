"""Writes docs/reference/commands.md from the commands' own definitions. `make docs` runs it."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"

_PROGRAMS = ("wavesan", "patcher", "quarantine", "fuzz")
_INTRODUCTION = """\
# Commands

This page lists every command and option. `make docs` generates it from the text that `--help` prints, so
change that text and not this page. [Reports](reports.md#verdicts) explains the exit codes.
"""


def render() -> str:
    sections = [_INTRODUCTION]
    for program in _PROGRAMS:
        command = typer.main.get_command(import_module(f"{program}.cli").app)
        sections += _sections(command, program)
    return "\n".join(sections)


def _sections(command: Any, path: str) -> Iterator[str]:
    level = "###" if " " in path else "##"
    parts = [f"{level} {path}"]
    subcommands = {name: each for name, each in getattr(command, "commands", {}).items() if not each.hidden}
    context = command.context_class(command, info_name=path)
    if not subcommands:
        parts.append(f"```text\n{' '.join([path, *command.collect_usage_pieces(context)])}\n```")
    parts += map(_paragraph, inspect.cleandoc(command.help or "").split("\n\n"))
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    if rows := [_row(name, meaning) for name, meaning in records]:
        parts.append("\n".join(["| argument | meaning |", "|---|---|", *rows]))
    yield "\n\n".join(filter(None, parts)) + "\n"
    for name, subcommand in subcommands.items():
        yield from _sections(subcommand, f"{path} {name}")


def _paragraph(text: str) -> str:
    """In help text, a paragraph that starts with a backspace keeps its layout."""
    if text.startswith("\b\n"):
        return f"```text\n{text[2:]}\n```"
    return textwrap.fill(_escaped(text), 120, break_on_hyphens=False)


def _row(name: str, meaning: str) -> str:
    cells = (f"`{name}`", _escaped(" ".join(meaning.split())))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _escaped(text: str) -> str:
    """Escapes what Markdown would read as markup, except in code spans."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda match: match[1] or f"\\{match[0]}", text)


if __name__ == "__main__":
    PAGE.write_text(render())
