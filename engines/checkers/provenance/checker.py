"""Records which memory each access reaches, and holds that against where its pointer came from."""

import ctypes
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from cdna import native
from cdna.device import Allocation, Fault
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import FAULT_CAPACITY, ResidentWave, Span, Step
from cdna.emulator.core.regions import find_region
from cdna.emulator.observer import Handle, KernelCode, Observer, Reported, RunningDispatch
from cdna.emulator.state import Row
from cdna.events import Effect, Space
from cdna.isa import Instruction
from cdna.native import Ptr, function, inline, u32, u64
from engines.checkers.bounds import out_of_bounds
from engines.checkers.original import original_kernel
from engines.checkers.provenance.pointers import Pointers, holds, nearest, variables_of
from engines.checkers.provenance.roots import Root, RootKind, roots_of

# The kinds of report. `other` is where the region, or the variable, starts.
_REACHED = 0
_TOO_MANY = 1  # a report was left out
_LOADED = 2  # plus the dword: a loaded pointer points there, or into no region if `other` is 0
_MOST_REPORTS = FAULT_CAPACITY // 4  # of a thread; the rest is kept for faults

# A tag has the address of the edges of the object's variables, and above it the dwords that are roots.
_DWORDS_SHIFT = 48
_LOWEST_POINTER = 1 << 32  # and none has its top 16 bits set
_LARGEST_SCALAR = 8

_HANDLE: Handle[Any, Any, Any] = Handle()
_edges: WeakKeyDictionary[KernelCode, Any] = WeakKeyDictionary()  # keeps them while their kernel's tags last


@function
def _note(slot: ResidentWave, kind: u32, site: u64, start: u64, address: u64, size: u64) -> None:
    if native.likely(slot.thread.fault_count < _MOST_REPORTS):
        _HANDLE.report(slot, kind, site, start, address, size)
    else:
        _HANDLE.report(slot, _TOO_MANY, 0)


@function
def _note_variables(
    slot: ResidentWave, step: Step, span: Span, lanes: u64, edges: Ptr[u64], effect: u32
) -> None:
    """`edges` holds their number, and then each ELF address at which a variable starts or ends, in order."""
    image = slot.thread.dispatch.image
    while lanes:
        address = span.base + offsets_of(span)[native.trailing_zeros(lanes)]
        low, high = u64(1), edges[0]
        while high - low > 1:
            middle = low + high >> 1
            if edges[middle] <= address - image:
                low = middle
            else:
                high = middle
        start, end = image + edges[low], image + edges[high]
        _note(slot, _REACHED, step.site, start, address, span.width)
        places = u64(span.offsets) + span.base
        inside = native.pack(places - start < end - start) & lanes | lanes & -lanes
        crossing = native.pack(places + span.width > end) & inside
        # Compilers widen a load as far as its alignment allows, but scalar ones are also merged.
        if effect == Effect.LOAD:
            crossing &= native.pack(places & span.width - 1 != 0) if not step.scalar else u64(0)
        if crossing and not (step.atomic and span.width == 4):
            _note(slot, _REACHED, step.site, end, end, span.width)
        lanes &= ~inside


@function
def _note_loaded(slot: ResidentWave, step: Step, span: Span, lanes: u64, dwords: u64) -> None:
    while dwords:
        dword = native.trailing_zeros(dwords)
        dwords &= dwords - 1
        # A buffer load that is cut short by its range check comes a dword at a time.
        is_whole = span.row == 0 and 4 * dword < span.width
        left, last = lanes, u64(0)
        while left:
            place = span.base + offsets_of(span)[native.trailing_zeros(left)]
            left &= left - 1
            value = native.load(u64, place + 4 * (dword - 1)) if is_whole else u64(_LOWEST_POINTER)
            if value != last and value >= _LOWEST_POINTER and value >> _DWORDS_SHIFT == 0:
                last = value
                for before in native.unrolled(2):  # it may point to the end of one region and into the next
                    region = find_region(slot.thread.dispatch, step, value - before)
                    if region or not before:
                        _note(slot, _LOADED + dword, step.site, region.start if region else u64(0), value, 0)


class _Provenance(Observer):
    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        kernel = original_kernel(program)
        if kernel is None:
            return {}
        roots, tags = roots_of(kernel.sites), defaultdict[int, int](int)
        for root in {root for each in roots.values() for root in each if root.kind is RootKind.LOADED}:
            tags[root.at] |= 1 << _DWORDS_SHIFT + root.dword
        if variables := variables_of(program.code):
            ends = {end for each in variables for end in (each.address, each.address + each.size)}
            edges = sorted({0, 1 << _DWORDS_SHIFT, *ends})
            table = _edges.setdefault(program, (ctypes.c_uint64 * (len(edges) + 1))(len(edges), *edges))
            for address in roots:
                tags[address] |= ctypes.addressof(table)
        return {
            kernel.running(address): tag for address, tag in tags.items() if kernel.running(address) in found
        }

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if span.space == Space.GLOBAL and not step.probe:
            dispatch = slot.thread.dispatch
            tag = _HANDLE.tag(step) if _HANDLE.is_tagged(step) else u64(0)
            edges = tag & (1 << _DWORDS_SHIFT) - 1
            if edges and span.region.start - dispatch.image < dispatch.image_size:
                _note_variables(slot, step, span, lanes, native.pointer(u64, edges), effect)
            else:
                first = span.base + offsets_of(span)[native.trailing_zeros(lanes)]
                _note(slot, _REACHED, step.site, span.region.start, first, span.width)
        if native.unlikely(_HANDLE.is_tagged(step)) and _HANDLE.tag(step) >> _DWORDS_SHIFT:
            _note_loaded(slot, step, span, lanes, _HANDLE.tag(step) >> _DWORDS_SHIFT)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        return _Reached(reported, run).strays()


class _Reached:
    """What the accesses of one dispatch reached."""

    def __init__(self, reported: Sequence[Reported], run: RunningDispatch) -> None:
        self._run, self._pointers = run, Pointers(run)
        self._is_complete = all(each.kind != _TOO_MANY for each in reported)
        self._by_roots: dict[tuple[Root, ...], list[Reported]] = defaultdict(list)
        self._loaded: dict[tuple[int, int], list[Reported]] = defaultdict(list)
        for each in reported:
            if each.kind == _REACHED:
                self._by_roots[self._pointers.roots(each.site)].append(each)
            elif each.kind >= _LOADED:
                self._loaded[each.site, each.kind - _LOADED].append(each)

    def strays(self) -> Iterator[Fault]:
        for roots, reached in self._by_roots.items():
            if sources := self._sources(roots, reached):
                for each in reached:
                    # An atomic on a narrow element starts at the dword around it.
                    address = each.detail | 3 if each.size == 4 else each.detail
                    if not any(holds(source, each.detail) or holds(source, address) for source in sources):
                        source, owner = nearest(sources, each.detail), self._pointers.owner(each.detail)
                        yield out_of_bounds(each, self._run, source, lands_in=owner)

    def _sources(self, roots: tuple[Root, ...], reached: list[Reported]) -> list[Allocation]:
        """All that a pointer with these roots may reach. None at all means that this is not known."""
        pointers, memory, sources = self._pointers, self._run.memory, list[Allocation | None]()
        constants = [root for root in roots if root.kind is RootKind.CONSTANT]
        for root in roots:
            if pointers.is_hidden(root) or (root.kind is RootKind.LOADED and not self._is_complete):
                return []
            if root.kind is RootKind.ARGUMENT:
                sources += pointers.of_argument(root.at)
            elif root.kind is RootKind.LOADED:
                for each in self._loaded[pointers.running(root.at), root.dword]:
                    block = memory.find(each.other)
                    sources.append(block.allocation if block else None)
        if len(constants) == 1 and not sources:
            sources.append(self._variable(constants[0], reached))
        elif constants:
            sources.append(Allocation(pointers.image, self._run.dispatch.image_size, "the code object"))
        return list(dict.fromkeys(filter(None, sources))) if all(sources) else []

    def _variable(self, root: Root, reached: list[Reported]) -> Allocation | None:
        """The variable that a constant stands for.

        Compilers fold offsets into the constant, so that of `b[i - 1]` lies in whatever precedes `b`. It is
        certain only that one constant stands for one variable, which is then the one that is reached most.
        """
        pointers = self._pointers
        address = pointers.image + root.at
        own = pointers.variable_at(address)
        if own and own.address == address:
            # An offset may equal the size of the preceding variable: of a scalar, or in `b[i - N]`.
            is_plain = own.size > _LARGEST_SCALAR and not pointers.is_ambiguous(root)
            is_end = all(each.detail < address for each in reached) and pointers.variable_at(address - 1)
            if any(holds(own, each.detail) for each in reached) or (is_plain and not is_end):
                return own
        most = max(reached, key=lambda each: each.count)
        return pointers.variable_at(most.detail)


CHECKER = _Provenance(_HANDLE)
