"""Gathers the names, source lines and disassembly that go into a report beside its findings."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from msgspec import structs

from cdna.codeobject import CodeObject, CodeObjectError, FunctionRange, names
from engines.findings import Access, Finding
from wavesan.errors import UsageError
from wavesan.recipe.files import read_text
from wavesan.report.model import Context, Report, grouped

_LINES_AROUND = 2
_INSTRUCTIONS_AROUND = 5
_GROUPS_LISTED = 100
_LONGEST_LINE = 400
_LARGEST_SOURCE = 32 << 20
# A line table can name any file, and reports get published: only source code is quoted.
_SOURCE_SUFFIXES = {
    ".hip",
    ".cu",
    ".cuh",
    ".cl",
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".h",
    ".hh",
    ".hpp",
    ".inc",
    ".inl",
}
_SOURCE_SUFFIXES |= {".s", ".asm", ".py", ".mlir", ".ll", ".ttir", ".ttgir", ".rs", ".zig", ".jl"}


def gather_context(
    findings: Sequence[Finding], code: Sequence[CodeObject], files: Sequence[str], more: Sequence[Access] = ()
) -> Context:
    """`files` are those of the objects, near which their sources may lie. `more` are other places to show."""
    sites = [*_sites(findings), *more]
    mangled = {site.kernel for site in sites} | {
        frame.function for site in sites for frame in site.inlined_at
    }
    return Context(
        names={name: names.demangle(name) for name in sorted(mangled) if name.startswith("_Z")},
        sources=_sources(sites, files),
        listings=_listings(_sites(group[0] for group in grouped(findings)[:_GROUPS_LISTED]), code),
    )


def with_local_sources(report: Report) -> Report:
    """A report from another machine, with the source lines as this one has them."""
    sources = _sources(_sites(report.findings), [seen.file for seen in report.objects])
    return structs.replace(
        report, context=structs.replace(report.context, sources=report.context.sources | sources)
    )


def _sites(findings: Iterable[Finding]) -> list[Access]:
    return [site for finding in findings for site in (*finding.accesses, finding.place) if site is not None]


def _sources(sites: list[Access], files: Sequence[str]) -> dict[str, dict[int, str]]:
    folders = [Path(), *dict.fromkeys(parent for file in files for parent in Path(file).parents[:2])]
    wanted: dict[str, set[int]] = {}
    for site in sites:
        if site.file and site.line:
            around = range(site.line - _LINES_AROUND, site.line + _LINES_AROUND + 1)
            wanted.setdefault(site.file, set()).update(around)
    sources = {}
    for file, numbers in wanted.items():
        if lines := _read_source(Path(file), folders):
            sources[file] = {n: lines[n - 1][:_LONGEST_LINE] for n in sorted(numbers) if 0 < n <= len(lines)}
    return sources


def source_lines(file: str) -> list[str]:
    """Empty if the file is not source code, or cannot be read."""
    return _read_source(Path(file), [Path()])


def _read_source(file: Path, folders: list[Path]) -> list[str]:
    if file.suffix.lower() not in _SOURCE_SUFFIXES:
        return []
    for path in dict.fromkeys(folder / file for folder in folders):
        try:
            if path.is_file() and path.stat().st_size <= _LARGEST_SOURCE:
                return read_text(path).removesuffix("\n").split("\n")
        except (OSError, UsageError):
            continue
    return []


def _listings(sites: list[Access], code: Sequence[CodeObject]) -> dict[str, dict[int, str]]:
    if not sites:
        return {}
    from cdna import isa  # noqa: PLC0415 (slow to load)

    @cache
    def disassemble(owner: CodeObject, function: FunctionRange) -> isa.Listing:
        return isa.decode_range(
            isa.TARGETS[owner.target], owner.read(function.address, function.size), function.address
        )

    listings: dict[str, dict[int, str]] = {}
    for site in sites:
        for owner in code:
            function = owner.function_at(site.offset)
            if function is None or all(kernel.name != site.kernel for kernel in owner.kernels):
                continue
            try:
                listing = disassemble(owner, function)
            except CodeObjectError:
                continue
            index = bisect_left(listing.addresses, site.offset)
            # Two objects may hold kernels of one name.
            if [each.text for each in listing.instructions[index : index + 1]] == [site.instruction]:
                window = slice(max(0, index - _INSTRUCTIONS_AROUND), index + _INSTRUCTIONS_AROUND + 1)
                texts = (each.text for each in listing.instructions[window])
                listings.setdefault(site.kernel, {}).update(
                    zip(listing.addresses[window], texts, strict=True)
                )
                break
    return listings
