"""The waitcheck engine: runs the static checks over each kernel, and words what they find."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache, partial

from cdna.codeobject import CodeObject
from cdna.device import Device
from cdna.flow import Body, FlowError, Graph, Program
from cdna.flow.collector import collector_paused
from cdna.isa import Unit
from engines.engine import EngineError, EngineOptions, Session
from engines.findings import Finding, Severity
from engines.gaps import GapKind, as_clause
from engines.locations import describe
from engines.result import Coverage, EngineResult
from engines.waitcheck import wording
from engines.waitcheck.handover import handovers
from engines.waitcheck.indexing import blind_indexing
from engines.waitcheck.spacing import too_close
from engines.waitcheck.uses import missing_waits

_COUNTED = frozenset((Unit.SMEM, Unit.LDS, Unit.VMEM))
_BLIND_SPOT = "waitcheck knows no addresses, so it finds no races; the other engines do."


class Waitcheck:
    name = "waitcheck"
    dispatches = False

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        raise EngineError("waitcheck reads the code and runs nothing, so it takes no device.")

    def analyze_static(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        with collector_paused():
            return _analyze_static(code, options)


def _analyze_static(code: CodeObject, options: EngineOptions) -> EngineResult:
    chosen = set(options.kernels)
    kernels = [kernel for kernel in code.kernels if not chosen or kernel.name in chosen]
    program = Program(code)
    findings: dict[tuple[object, ...], Finding] = {}
    sites: dict[int, int] = {}  # of each block, by its address: kernels may share functions
    gaps = []
    clean: set[Hashable] = set()  # templates often give the same code for many types
    count_sites = cache(_count_sites)
    for done, kernel in enumerate(kernels, start=1):
        try:
            graph = program.graph(kernel)
        except FlowError as error:
            gaps.append(GapKind.NOT_ANALYSED.gap(kernel, cause=as_clause(str(error))))
        else:
            sites.update((block.address, count_sites(block.body)) for block in graph.blocks)
            shape = _shape_of(graph)
            found = [] if shape in clean else list(_check(program, graph))
            if not found:
                clean.add(shape)
            for finding in found:
                key = finding.kind, finding.severity, *(access.offset for access in finding.accesses)
                findings.setdefault(key, finding)
            if blind := next(blind_indexing(program, graph), None):
                gaps.append(GapKind.INDEXED_REGISTERS.gap(kernel, address=blind[0]))
        if options.progress:
            options.progress(done, len(kernels))
    return EngineResult(
        findings=tuple(sorted(findings.values(), key=lambda finding: finding.severity is not Severity.ERROR)),
        coverage=Coverage(sites=sum(sites.values())),
        gaps=tuple(gaps),
        notes=(_BLIND_SPOT,),
        static=True,
    )


def _shape_of(graph: Graph) -> Hashable:
    """All that the checks depend on."""
    descriptor = graph.kernel.descriptor
    memory = bool(descriptor.group_segment_fixed_size), descriptor.enable_private_segment, descriptor.tg_split
    blocks = tuple([(block.body, block.successors) for block in graph.blocks])
    return blocks, graph.entries, descriptor.accum_offset, memory


def _count_sites(body: Body) -> int:
    return len([stop for stop in body.stops if body.instructions[stop].unit in _COUNTED])


def _check(program: Program, graph: Graph) -> Iterator[Finding]:
    place = cache(partial(describe, program.code, graph.kernel))
    for fix in missing_waits(program, graph):
        yield from wording.early_uses(fix, place)
    for pair in too_close(program, graph):
        yield wording.wait_states(pair, place)
    for handover in handovers(program, graph):
        yield wording.handover(handover, place)


ENGINE = Waitcheck()
