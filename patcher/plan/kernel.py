"""Plans one kernel: a window for each probe, homes for the state, and the descriptor that they need."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from cdna.codeobject import Descriptor
from cdna.flow import Block, Exit, Graph, Program, VectorMode, with_aliases
from cdna.isa import Flow, Instruction, Target, Unit, registers
from patcher.manifest import Home, RegisterSource
from patcher.plan import entry
from patcher.plan.frame import NEAR, OutOfReach, ScratchFrame, StackShift
from patcher.plan.needs import BUFFER, HookRequest, Needs, Position, State, reader_for
from patcher.plan.register_pool import SPECIAL_SGPRS, RegisterPool
from patcher.plan.state import LANES, find_homes
from patcher.plan.window import Placer, Point, Window, Windows, point
from patcher.probes import Clobber, Hook, Instrumentation, Probe, ProbeError, sgprs
from patcher.refusals import CannotPatch, Reason

_VECTOR_UNITS = (Unit.VALU, Unit.VMEM, Unit.LDS)
_AFTER, _ON_BOTH_SIDES = Position.AFTER, (Position.AROUND, Position.INSTEAD)
INDIRECT = (Exit.JUMP, Exit.CALL)
_CACHED_REQUESTS = 1 << 17
_BLANK = Descriptor()
_SUBTRACT_PC = Probe(
    "s_getpc_b64 {pc}\ns_sub_u32 {pointer[0]}, {pointer[0]}, {pc[0]}", {"pc": sgprs(2)}, Clobber.SCC
)


# With the registers of the hook's operands. There is one for each site, and plain tuples are the cheapest.
Insertion = tuple[Hook, Needs, Window, int]


class Chain(NamedTuple):
    """What a jump with several targets is told apart with."""

    pair: int  # two dead SGPRs, or else the pointer itself
    keeps_scc: bool
    subtraction: Insertion | None  # if it is the pointer: what takes the PC from it, with spilled registers


@dataclass(frozen=True)
class KernelPlan:
    graph: Graph
    descriptor: Descriptor
    metadata: Mapping[str, int]
    aliased: bool  # it names some AGPRs as VGPRs
    spare_pair: int  # the prologue's
    entry: Insertion | None
    insertions: Mapping[int, Mapping[int, Sequence[Insertion]]]  # by block, then rising position in it
    chains: Mapping[int, Chain]  # by block
    getpcs: Mapping[int, bool]  # each one's address, and whether SCC is live there
    stack: StackShift | None
    shifted: Mapping[int, Instruction]  # by address: what stands for a scratch instruction if the frame moves
    homes: tuple[Home, ...]
    spill_area: tuple[int, int]
    tool_registers: int
    sources: tuple[RegisterSource, ...]


class Planner:
    """Plans the kernels of one object, which share most of their probes."""

    def __init__(self, target: Target, program: Program, force: RegisterSource | None) -> None:
        self._target, self._program, self._force = target, program, force
        self._reader = reader_for(target)
        self._state: State = ()
        self._requests: dict[Hook, HookRequest] = {}
        self._windows = Windows()

    def plan(self, graph: Graph, wanted: Instrumentation) -> KernelPlan:
        """Raises CannotPatch."""
        try:
            return self._plan_in_either_frame(graph, wanted, by_row=False)
        except CannotPatch as error:
            if error.reason is not Reason.NO_REGISTER_TO_SPILL:
                raise
        return self._plan_in_either_frame(graph, wanted, by_row=True)

    def trim(self) -> None:
        """Forgets the hooks so far, but not what it has read of probes."""
        self._requests = {}

    def _plan_in_either_frame(self, graph: Graph, wanted: Instrumentation, by_row: bool) -> KernelPlan:
        try:
            return self._plan(graph, wanted, ScratchFrame(graph, below=False), by_row)
        except OutOfReach:
            return self._plan(graph, wanted, ScratchFrame(graph, below=True), by_row)

    def _plan(self, graph: Graph, wanted: Instrumentation, frame: ScratchFrame, by_row: bool) -> KernelPlan:
        original = graph.kernel.descriptor
        hooks = set(wanted.hooks.values())
        guards = {hook.guard for hook in hooks}
        probes = {probe for hook in hooks for probe in (hook.before, hook.instead, hook.after)}
        keeps_buffer = BUFFER in self._names({wanted.exit, *guards, *probes})
        state = {**wanted.state, **({BUFFER: sgprs(2)} if keeps_buffer else {})}
        has_entry = bool(wanted.entry or keeps_buffer)
        descriptor = entry.entry_descriptor(original, has_probe=has_entry)
        pair = entry.spare_pair(original, descriptor)
        at_entry = registers.sgpr_mask(0, pair + 2) | registers.vgpr_mask(0)

        pool = RegisterPool(
            self._target, graph.kernel, self._program.liveness(graph).touched, self._force, by_row
        )
        if descriptor != original:
            pool.keep(at_entry)
        homes = find_homes(state, self._names(guards), pool, frame, at_entry | self._reserve(graph, frame))
        placer = Placer(pool, frame, homes, self._windows)
        declared = tuple(state.items())
        first = None
        if has_entry:
            hook = entry.entry_hook(wanted.entry, keeps_buffer, _entry_fields(descriptor), pair)
            (needs,), operands = self._reader.request(hook, declared, None)
            first = hook, needs, placer.place_entry(needs.demand, at_entry), operands
        insertions = {
            block.index: self._place_block(graph, block, here, declared, placer)
            for block, here in _hooks_by_block(graph, wanted)
        }
        chains = {
            block.index: self._chain(graph, block, declared, placer)
            for block in graph.blocks
            if block.exit in INDIRECT and len(block.targets) != 1
        }

        grown = pool.descriptor(descriptor)
        sources = placer.sources | ({RegisterSource.GROWN} if grown != descriptor else set())
        if pool.is_original(homes.registers & ~registers.ALL_AGPRS) or not sources:
            sources.add(RegisterSource.DEAD)
        descriptor = frame.descriptor(grown)
        if frame.size:
            self._refuse_if_scratch_size_is_read(graph)
        return KernelPlan(
            graph,
            descriptor,
            _metadata(pool, frame, descriptor),
            pool.aliased,
            pair,
            first,
            insertions,
            chains,
            self._getpcs(graph),
            frame.shift(),
            frame.shifted(),
            tuple(home for name, home in homes.by_name.items() if name != LANES),
            (frame.offset, frame.size) if frame.size else (0, 0),
            pool.taken & ~pool.touched,
            tuple(source for source in RegisterSource if source in sources),
        )

    def _refuse_if_scratch_size_is_read(self, graph: Graph) -> None:
        """The runtime chooses what that SGPR holds, so a prologue cannot tell what it would have held."""
        size = graph.kernel.descriptor.initial_sgprs.get("private_segment_size")
        first = graph.blocks[graph.entries[-1]]
        if size and self._program.liveness(graph).before(first)[0] & registers.sgpr_mask(size.start):
            raise CannotPatch(Reason.SCRATCH_SIZE_READ, number=size.start)

    def _refuse_if_loading(self, graph: Graph, block: Block, at: int, pointer: int) -> None:
        """A load that lands in the middle of arithmetic on a code pointer would leave neither value."""
        if loading := self._program.outstanding(graph).registers(block, at) & pointer:
            raise CannotPatch(
                Reason.POINTER_LOADING,
                block.address + block.body.offsets[at],
                instruction=block.body.instructions[at],
                registers=registers.describe(loading),
            )

    def _names(self, probes: Iterable[Probe | None]) -> frozenset[str]:
        return frozenset[str]().union(*map(self._reader.names, probes))

    def _reserve(self, graph: Graph, frame: ScratchFrame) -> int:
        """Keeps SGPRs from the state where some are needed that cannot be had by spilling."""
        needed = self._program.modes(graph).any or frame.offset > NEAR // 2
        return registers.span(self._target.sgprs - 2, 2) if needed else 0

    def _place_block(
        self, graph: Graph, block: Block, hooks: Sequence[tuple[int, Hook]], state: State, placer: Placer
    ) -> dict[int, list[Insertion]]:
        program, aliased = self._program, placer.pool.aliased
        live = program.liveness(graph).around(block, tuple([at for at, _ in hooks]))
        pending = program.outstanding(graph).registers
        modes = program.modes(graph).before(block)
        requests = self._requests_for(state)
        placed: dict[int, list[Insertion]] = {}
        for at, hook in hooks:
            instruction = block.body.instructions[at]
            request = requests.get(hook)
            if request is None or hook.instead:
                request = requests[hook] = self._reader.request(hook, state, instruction)
            if (hook.after or hook.instead not in (None, _SUBTRACT_PC)) and instruction.flow is not Flow.NEXT:
                raise ProbeError(f"`{instruction}` transfers control, so it only takes a probe before it.")
            insertions = placed.setdefault(at, [])
            for needs in request.needs:
                first = at + 1 if needs.position is _AFTER else at
                held = live[first] | needs.demand.reads
                loading, pinned = pending(block, first), request.operands
                points: tuple[Point, ...]
                if needs.position not in _ON_BOTH_SIDES:
                    points = (point(held, 0 if needs.only_waits else modes[first]),)
                else:
                    later = live[at + 1] | needs.demand.reads
                    pinned |= _used_by(instruction, modes[at])
                    loading |= pending(block, at + 1)
                    points = (point(held, modes[at]), point(later, modes[at + 1]))
                    if needs.position is Position.INSTEAD:
                        points = (point(held | later, modes[at]),)
                    held |= later
                if aliased:
                    pinned, loading = (with_aliases(m, graph.kernel.descriptor) for m in (pinned, loading))
                vector = instruction.unit in _VECTOR_UNITS
                window = placer.place(needs.demand, points, vector, held | loading | pinned, pinned, loading)
                insertions.append((hook, needs, window, request.operands))
        return placed

    def _requests_for(self, state: State) -> dict[Hook, HookRequest]:
        """What was read of the hooks of the kernels so far, for as long as they declare the same state."""
        if state is not self._state:
            if state != self._state or len(self._requests) > _CACHED_REQUESTS:
                self._requests = {}
            self._state = state
        return self._requests

    def _chain(self, graph: Graph, block: Block, state: State, placer: Placer) -> Chain:
        live = self._program.liveness(graph).before(block)[-2]
        keeps_scc = bool(live & registers.SCC_MASK)
        at, pointer = len(block.body.offsets) - 1, block.body.instructions[-1]["src0"]
        busy = live | placer.homes.registers | self._program.outstanding(graph).registers(block, at)
        spills = self._force in (RegisterSource.SPARE, RegisterSource.SCRATCH)
        pair = None if spills else placer.pool.take(0, 2, 2, busy)
        if pair is not None:
            return Chain(pair, keeps_scc, None)
        self._refuse_if_loading(graph, block, at, pointer.mask)
        hook = Hook(instead=_SUBTRACT_PC, operands={"pointer": pointer})
        (subtraction,) = self._place_block(graph, block, [(at, hook)], state, placer)[at]
        return Chain(pointer.number, keeps_scc, subtraction)

    def _getpcs(self, graph: Graph) -> dict[int, bool]:
        getpcs = {}
        for reference in graph.references:
            block, at = graph.locate(reference.address)
            self._refuse_if_loading(graph, block, at, block.body.instructions[at]["sdst"].mask)
            live = self._program.liveness(graph).before(block)[at + 1]
            getpcs[reference.address] = bool(live & registers.SCC_MASK)
        return getpcs


def _used_by(instruction: Instruction, mode: int) -> int:
    used = instruction.reads | instruction.writes
    indexed = mode & VectorMode.INDEXED and instruction.unit is Unit.VALU
    return used | registers.ALL_VECTORS if indexed else used


def _hooks_by_block(graph: Graph, wanted: Instrumentation) -> Iterator[tuple[Block, list[tuple[int, Hook]]]]:
    hooks, addresses = wanted.hooks, sorted(wanted.hooks)
    last = wanted.exit and _exit_hook(wanted.exit)
    done = 0
    for block in graph.blocks:
        here, offsets = [], block.body.offsets
        while done < len(addresses) and addresses[done] < block.end:
            offset = addresses[done] - block.address
            at = bisect_left(offsets, offset)
            if at == len(offsets) or offsets[at] != offset:
                break
            here.append((at, hooks[addresses[done]]))
            done += 1
        if last and not block.successors and block.body.instructions[-1].flow is Flow.END:
            here.append((len(offsets) - 1, last))
        if here:
            yield block, here
    if done < len(addresses):
        raise ProbeError(
            f"{graph.kernel.name} reaches no instruction at {addresses[done]:#x}, which has a hook."
        )


@cache
def _exit_hook(probe: Probe) -> Hook:
    return Hook(probe)


def _entry_fields(descriptor: Descriptor) -> Descriptor:
    """Only what decides the entry registers, so that kernels share their entry hook."""
    enabled = {f"enable_sgpr_{name}": 1 for name in descriptor.initial_sgprs}
    return _BLANK.replaced(user_sgpr_count=descriptor.user_sgpr_count, **enabled)


def _metadata(pool: RegisterPool, frame: ScratchFrame, descriptor: Descriptor) -> dict[str, int]:
    """Only what the probes add: hand-written kernels' counts can be wrong, and are not ours to mend."""
    added = pool.taken & ~pool.touched
    all_agprs = registers.agprs_used(pool.taken | pool.touched)
    vectors = max(descriptor.accum_offset + all_agprs if all_agprs else 0, registers.vgprs_used(added))
    scalars = registers.sgprs_used(added)
    return {
        ".sgpr_count": min(scalars + SPECIAL_SGPRS, descriptor.sgprs) if scalars else 0,
        ".vgpr_count": min(vectors, descriptor.vector_registers) if added & registers.ALL_VECTORS else 0,
        ".agpr_count": registers.agprs_used(added),
        ".private_segment_fixed_size": descriptor.private_segment_fixed_size if frame.size else 0,
    }
