"""The pure step of patching: a code object and an instrumenter in, patched bytes out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Protocol

from cdna.codeobject import CodeObject, Descriptor, Kernel
from cdna.codeobject.code import ENTRY_ALIGNMENT
from cdna.flow import FlowError, Program
from cdna.flow.collector import collector_paused
from cdna.isa import TARGETS, assemble
from patcher import abi
from patcher.emit import image
from patcher.emit.code import Emitter
from patcher.manifest import Change, KernelMap, Manifest, ManifestError, RegisterSource, read_manifest
from patcher.plan.kernel import Planner
from patcher.probes import CannotInstrument, Instrumenter
from patcher.refusals import CannotPatch, Reason
from patcher.relocations import Relocations
from patcher.spool import OnDemand

# The instruction cache fetches up to 16 lines of 64 bytes past the last instruction.
_PREFETCHED = 16 * 64
# Corrections of s_getpc_b64 are negative 32-bit numbers.
_LAST_ADDRESS = 1 << 31
_FAULTS = frozenset({Change.REPLACED, Change.DELETED})
INSTRUMENTER = "instrumenter"  # the cause when an instrumenter refuses a kernel


@dataclass(frozen=True)
class RewriteOptions:
    fail_closed: bool = False  # refuse the object if any chosen kernel cannot be patched
    force: RegisterSource | None = None  # for tests: take registers from here even if cheaper ones are free


@dataclass(frozen=True)
class KernelResult:
    name: str
    sites: int
    patched: int  # sites: all of them, or none
    sources: tuple[RegisterSource, ...] = ()  # those that were used, cheapest first
    refusal: Refusal | None = None


@dataclass(frozen=True)
class Rewritten:
    data: bytes | None  # None if there was nothing to instrument
    kernels: tuple[KernelResult, ...]  # one for each chosen kernel


@dataclass(frozen=True)
class Refusal:
    """A kernel or an object is well-formed, but cannot be patched safely."""

    cause: str  # the code of a Reason or of an Obstacle, or INSTRUMENTER
    reason: str  # one sentence
    address: int | None = None  # of the instruction at fault
    kernel: str | None = None  # if an object is refused for its kernels, the first of those
    kernels: tuple[KernelResult, ...] = ()

    @staticmethod
    def of(error: CannotPatch | FlowError | CannotInstrument) -> Refusal:
        if isinstance(error, CannotInstrument):
            return Refusal(INSTRUMENTER, str(error))
        cause = error.obstacle.value if isinstance(error, FlowError) else error.reason.code
        return Refusal(cause, str(error), error.address)


class Movable(Protocol):
    """The code and the map of a copy, for whatever address it gets."""

    @property
    def size(self) -> int: ...

    def code_at(self, address: int) -> bytearray: ...

    def map_at(self, address: int) -> KernelMap: ...


@dataclass(frozen=True)
class Copy:
    """What became of one kernel. It depends on no other kernel, and on no address of the patched object."""

    result: KernelResult
    emitted: Movable | None = None
    descriptor: Descriptor | None = None
    metadata: Mapping[str, int] = field(default_factory=dict)
    uses_table: bool = False
    has_fault: bool = False


def rewrite(
    code: CodeObject,
    instrumenter: Instrumenter,
    kernels: Sequence[str] = (),
    options: RewriteOptions | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    program: Program | None = None,
) -> Rewritten | Refusal:
    """Patches the kernels whose mangled or demangled names match a glob; all, if none is given.

    It touches no file, and the same arguments give the same bytes. `progress` is told how many
    kernels are done, and their total. If no kernel matches, the result has no data and no kernels.
    `program` is this object's, for a caller that wants to keep the analyses.
    """
    options = options or RewriteOptions()
    if refusal := refusal_of(code):
        return refusal
    chosen = code.select(kernels)
    copier = Copier(program or Program(code), instrumenter, options)
    copies = []
    with collector_paused():
        for kernel in chosen:
            copies.append(copier.copy(kernel))
            if progress:
                progress(len(copies), len(chosen))
        return link(code, instrumenter, copies, options)


def refusal_of(code: CodeObject) -> Refusal | None:
    """Why no kernel of an object can be patched, if that is so."""
    try:
        carried = read_manifest(code.data)
    except ManifestError as error:
        return Refusal.of(CannotPatch(Reason.UNREADABLE_MANIFEST, error=error))
    if carried and not carried.mutant:
        return Refusal.of(CannotPatch(Reason.ALREADY_PATCHED, engine=carried.engine))
    obstacle = image.obstacle(code)
    return Refusal.of(obstacle) if obstacle else None


class Copier:
    """Plans and emits kernels of one object."""

    def __init__(self, program: Program, instrumenter: Instrumenter, options: RewriteOptions) -> None:
        target = TARGETS[program.code.target]
        self._program, self._instrumenter = program, instrumenter
        self._planner = Planner(target, program, options.force)
        self._emitter = Emitter(target, image.table_address(program.code))
        self._relocations = Relocations(program.code)
        self._descriptors = Counter(kernel.descriptor_address for kernel in program.code.kernels)

    def copy(self, kernel: Kernel) -> Copy:
        program, sites = self._program, 0
        try:
            graph = program.graph(kernel)
            wanted = self._instrumenter.instrument(program.code, program, graph) if graph.blocks else None
            if wanted is None or not (wanted.hooks or wanted.entry or wanted.exit):
                return Copy(KernelResult(kernel.name, 0, 0))
            sites = len(wanted.hooks) if wanted.sites is None else wanted.sites
            if self._descriptors[kernel.descriptor_address] > 1:
                raise CannotPatch(Reason.SHARED_DESCRIPTOR)
            self._relocations.check(graph)
            plan = self._planner.plan(graph, wanted)
            emitted = self._emitter.emit(plan, wanted.data)
        except (FlowError, CannotInstrument, CannotPatch) as error:
            return Copy(KernelResult(kernel.name, sites, 0, refusal=Refusal.of(error)))
        result = KernelResult(kernel.name, sites, sites, plan.sources)
        has_fault = not _FAULTS.isdisjoint(emitted.map.changes.values())
        return Copy(result, emitted, plan.descriptor, plan.metadata, plan.entry is not None, has_fault)

    def trim(self) -> None:
        """Frees what it knows of the hooks so far."""
        self._planner.trim()
        self._emitter.pieces.of.cache_clear()


def link(
    code: CodeObject,
    instrumenter: Instrumenter,
    copies: Sequence[Copy],
    options: RewriteOptions,
    write: Callable[[Iterator[bytes | bytearray]], bytes] | None = None,
) -> Rewritten | Refusal:
    """Makes one object of the original and the copies. `write` joins its parts, if not in memory."""
    results = tuple(copy.result for copy in copies)
    unpatched = tuple(replace(each, patched=0) for each in results)
    failed = [(result.name, result.refusal) for result in results if result.refusal]
    any_patched = any(copy.emitted for copy in copies)
    if failed and (options.fail_closed or not any_patched):
        name, first = failed[0]
        others = f" (nor can {len(failed) - 1:,} more)" * (len(failed) > 1)
        reason = f"Kernel {name} cannot be patched{others}: {first.reason[0].lower()}{first.reason[1:]}"
        return replace(first, reason=reason, kernel=name, kernels=unpatched)
    if not any_patched:
        return Rewritten(None, results)
    base, has_table = image.text_address(code), any(copy.uses_table for copy in copies)
    moved = [(copy, copy.emitted, copy.descriptor) for copy in copies if copy.emitted and copy.descriptor]
    sizes = [emitted.size for _, emitted, _ in moved]
    if base + sum(sizes) + ENTRY_ALIGNMENT * len(sizes) > _LAST_ADDRESS:
        return replace(Refusal.of(CannotPatch(Reason.TOO_LONG)), kernels=unpatched)
    *entries, end = accumulate((size + -size % ENTRY_ALIGNMENT for size in sizes), initial=base)
    filler = assemble(TARGETS[code.target], "s_nop 0").raw

    def text() -> Iterator[bytes | bytearray]:
        for (_, emitted, _), entry in zip(moved, entries, strict=True):
            yield emitted.code_at(entry) + filler * (-emitted.size % ENTRY_ALIGNMENT // len(filler))
        yield filler * (_PREFETCHED // len(filler))

    maps = OnDemand(len(moved), lambda index: moved[index][1].map_at(entries[index]))
    images = [
        image.KernelImage(
            code.kernel(copy.result.name), entry, entry + emitted.size, descriptor, copy.metadata
        )
        for (copy, emitted, descriptor), entry in zip(moved, entries, strict=True)
    ]
    has_fault = any(copy.has_fault for copy in copies)
    manifest = Manifest(
        code.sha256,
        len(code.data),
        instrumenter.name,
        abi.VERSION,
        instrumenter.trace_version,
        mutant=(has_fault or " " in instrumenter.name) and not has_table,  # see probes.EDITS_GROUP
        kernels=maps,
        undo=(),
    )
    relocations = list(Relocations(code).for_copies(maps))
    additions = image.Additions(text(), end + _PREFETCHED - base, images, has_table, relocations)
    if write:
        return Rewritten(write(image.image_parts(code, additions, manifest)), results)
    return Rewritten(image.write_image(code, additions, manifest), results)
