"""Writes the repairs of a binary as an edit of its HIP or assembly source, and checks that edit."""

import difflib
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path

from msgspec import structs

from cdna import toolchain
from engines.locations import describe
from wavesan.errors import UsageError
from wavesan.repair.edits import Repair, RepairKind, in_order
from wavesan.repair.trial import Trial, Workload
from wavesan.report.wording import short_path

_MOST_BUILDS = 12
_STATEMENTS = {
    RepairKind.BARRIER: "__syncthreads();",
    RepairKind.RELEASE: "__threadfence();",
    RepairKind.ACQUIRE: "__threadfence();",
}
_WIDER = {
    "__threadfence_block": "__threadfence",
    "__HIP_MEMORY_SCOPE_WORKGROUP": "__HIP_MEMORY_SCOPE_AGENT",
    '"workgroup"': '"agent"',
}


@dataclass(frozen=True)
class _Edit:
    line: int  # from 0
    inserted: tuple[str, ...] = ()  # before that line
    replacement: str | None = None


def checked_diff(workload: Workload, repaired: Trial) -> str | None:
    """A diff whose build passes the same launches and gives the same output, if one is found."""
    file = workload.job.file
    with file.open(errors="surrogateescape", newline="") as opened:
        lines = opened.readlines()
    choices = dict.fromkeys(tuple(_edits(workload, each, lines)) for each in in_order(repaired.repairs))
    # The nth choice for every repair comes first, so that many repairs do not use up the builds on the last.
    alike = (tuple(each[min(n, len(each) - 1)] for each in choices) for n in range(3) if all(choices))
    for edits in islice(dict.fromkeys([*alike, *islice(product(*choices), _MOST_BUILDS)]), _MOST_BUILDS):
        edited = _edited(lines, edits)
        if _passes(workload, repaired, edited):
            name = short_path(str(file))
            diff = difflib.unified_diff(lines, edited, name, name)
            return "".join(
                it if it.endswith("\n") else f"{it}\n\\ No newline at end of file\n" for it in diff
            )
    return None


def _edits(workload: Workload, repair: Repair, lines: list[str]) -> Iterator[_Edit]:
    """The ways to write one repair, the likeliest first."""
    file = workload.job.file
    assembly = file.suffix in toolchain.ASSEMBLY_SUFFIXES
    for line in _lines_of(workload, repair, repair.address if assembly else repair.protects):
        text = lines[line]
        if repair.kind is RepairKind.SCOPE:
            pattern = r"\bsc0\b" if assembly else "|".join(map(re.escape, _WIDER))
            wider = re.sub(pattern, lambda match: _WIDER.get(match[0], "sc1"), text)
            if wider != text:
                yield _Edit(line, replacement=wider)
        elif assembly:
            yield _Edit(line, repair.code)
        else:
            code = "\\n".join(repair.code)
            statement = _STATEMENTS.get(repair.kind, f'asm volatile("{code}" ::: "memory");')
            yield from (_Edit(start, (statement,)) for start in _statement_starts(lines, line))


def _lines_of(workload: Workload, repair: Repair, address: int) -> list[int]:
    """The lines of the source file at which an instruction lies or was inlined, innermost first."""
    code = workload.objects[repair.object].code
    access = describe(code, code.kernel(repair.kernel), address)
    frames = [(access.file, access.line), *((frame.file, frame.line) for frame in access.inlined_at)]
    source = workload.job.file.resolve()
    return [line - 1 for file, line in frames if file and line and (source.parent / file).resolve() == source]


def _statement_starts(lines: list[str], line: int) -> Iterator[int]:
    """Where the statement of a line begins, and then each block around it. Indentation tells the blocks."""
    depth = len(lines[line]) + 1
    code = [(index, text.partition("//")[0].rstrip()) for index, text in enumerate(lines[: line + 1])]
    code = [(index, text) for index, text in code if text and not text.lstrip().startswith("#")]
    for (index, text), (_, previous) in zip(reversed(code), reversed(code[:-1]), strict=False):
        indent = len(text) - len(text.lstrip())
        begins = previous.endswith((";", "{", "}")) and not text.lstrip().startswith(("else", "}", "{"))
        if begins and indent < depth:
            if not indent and index != line:
                return
            depth = indent
            yield index


def _edited(lines: list[str], edits: tuple[_Edit, ...]) -> list[str]:
    edited = []
    for index, text in enumerate(lines):
        here = list(dict.fromkeys(edit for edit in edits if edit.line == index))
        indent = text[: len(text) - len(text.lstrip())]
        ending = "\r\n" if text.endswith("\r\n") else "\n"
        edited += [indent + statement + ending for edit in here for statement in edit.inserted]
        edited.append(next((edit.replacement for edit in here if edit.replacement), text))
    return edited


def _passes(workload: Workload, repaired: Trial, lines: list[str]) -> bool:
    job = workload.job
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        copy = Path(folder) / job.file.name
        copy.write_text("".join(lines), errors="surrogateescape", newline="")
        include = (str(job.file.parent.absolute()), *job.recipe.include)
        recipe = structs.replace(
            job.recipe, object=None, source=str(copy), include=include, timeout=workload.seconds
        )
        try:
            built = Workload(replace(job, recipe=recipe))
        except UsageError:
            return False
    trial = built.baseline
    if trial.problems or trial.report.verdict is not repaired.report.verdict:
        return False
    if len(repaired.outputs) == 1 and trial.outputs != repaired.outputs:
        return False
    if not any(each.kind is RepairKind.BARRIER for each in repaired.repairs):
        return True
    return built.all_arrive(trial, built.barriers())
