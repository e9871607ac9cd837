"""Source positions of instructions, from DWARF, read one compilation unit at a time on first use."""

from __future__ import annotations

import io
import posixpath
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class SourceFrame:
    file: str  # with the compilation folder, if the object records one
    line: int
    column: int = 0
    function: str = ""


class LineTable:
    """Debug information is a courtesy: where it is missing or damaged, an address has no frames."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._known: dict[int, tuple[SourceFrame, ...]] = {}

    def frames(self, address: int) -> tuple[SourceFrame, ...]:
        """The instruction's own position first, then each call that it was inlined at."""
        if address not in self._known:
            try:
                found = next((frames for unit in self._units if (frames := unit.frames(address))), ())
            except Exception:  # pyelftools raises anything at all on damaged DWARF
                found = ()
            self._known[address] = found
        return self._known[address]

    @cached_property
    def _units(self) -> list[_Unit]:
        from elftools.elf.elffile import ELFFile  # noqa: PLC0415 (start-up time: only findings need it)

        reader: Any = ELFFile
        dwarf = reader(io.BytesIO(self._data)).get_dwarf_info(
            relocate_dwarf_sections=False, follow_links=False
        )
        return [_Unit(dwarf, unit) for unit in dwarf.iter_CUs()]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _value(entry: Any, name: str, default: Any = 0) -> Any:
    attribute = entry.attributes.get(name)
    return default if attribute is None else attribute.value


class _Unit:
    def __init__(self, dwarf: Any, unit: Any) -> None:
        self._dwarf = dwarf
        self._unit = unit
        self._top = unit.get_top_DIE()
        self._scopes: dict[int, list[tuple[list[range], Any]]] = {}

    def frames(self, address: int) -> tuple[SourceFrame, ...]:
        if self._extent and not any(address in span for span in self._extent):
            return ()
        index = bisect_right(self._rows, address, key=lambda row: row[0]) - 1
        if index < 0 or address >= self._rows[index][1]:
            return ()
        file, line, column = self._rows[index][2:]
        frames = []
        for scope in reversed(list(self._enclosing(self._top, address))):
            frames.append(SourceFrame(self._file(file), line, column, _function_name(scope)))
            file, line, column = (_value(scope, f"DW_AT_call_{part}") for part in ("file", "line", "column"))
        return tuple(frames) or (SourceFrame(self._file(file), line, column),)

    @cached_property
    def _extent(self) -> list[range]:
        return self._ranges(self._top)

    @cached_property
    def _program(self) -> Any:
        return self._dwarf.line_program_for_CU(self._unit)

    @cached_property
    def _rows(self) -> list[tuple[int, int, int, int, int]]:
        """Start, end, file, line and column, by address."""
        rows = []
        open_row = None
        for entry in self._program.get_entries() if self._program else ():
            state = entry.state
            if state is None:
                continue
            if open_row is not None and state.address > open_row.address:
                rows.append((open_row.address, state.address, open_row.file, open_row.line, open_row.column))
            open_row = None if state.end_sequence else state
        return sorted(rows)

    def _file(self, number: int) -> str:
        header = self._program.header
        folders = [_text(folder) for folder in header["include_directory"]]
        # DWARF 5 counts files and folders from 0; before it, 0 stood for the unit's own.
        if header["version"] < 5:
            number -= 1
            folders.insert(0, "")
        entry = header["file_entry"][number]
        root = _text(_value(self._top, "DW_AT_comp_dir", b""))
        folder = folders[entry.dir_index]
        return posixpath.normpath(posixpath.join("" if folder == root else root, folder, _text(entry.name)))

    def _enclosing(self, parent: Any, address: int) -> Iterator[Any]:
        """The function around an address, then the inlined calls, outermost first."""
        if parent.offset not in self._scopes:
            self._scopes[parent.offset] = list(self._children(parent))
        for spans, child in self._scopes[parent.offset]:
            if any(address in span for span in spans):
                yield child
                yield from self._enclosing(child, address)
                return

    def _children(self, parent: Any) -> Iterator[tuple[list[range], Any]]:
        for child in parent.iter_children():
            if child.tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine"):
                yield self._ranges(child), child
            elif child.tag in ("DW_TAG_namespace", "DW_TAG_lexical_block"):
                yield from self._children(child)

    def _ranges(self, entry: Any) -> list[range]:
        if "DW_AT_high_pc" in entry.attributes:
            low, high = _value(entry, "DW_AT_low_pc"), entry.attributes["DW_AT_high_pc"]
            return [range(low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value)]
        if "DW_AT_ranges" not in entry.attributes:
            return []
        base = _value(self._top, "DW_AT_low_pc")
        spans = []
        for item in self._dwarf.range_lists().get_range_list_at_offset(
            _value(entry, "DW_AT_ranges"), self._unit
        ):
            if hasattr(item, "base_address"):
                base = item.base_address
            else:
                origin = 0 if item.is_absolute else base
                spans.append(range(origin + item.begin_offset, origin + item.end_offset))
        return spans


def _function_name(entry: Any) -> str:
    # An inlined call names its abstract instance, which may in turn name a declaration.
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if "DW_AT_name" not in entry.attributes and link in entry.attributes:
            entry = entry.get_DIE_from_attribute(link)
    return _text(_value(entry, "DW_AT_name", b""))
