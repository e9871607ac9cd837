"""Proposes repairs for the findings of one kernel. Only a trial tells whether a proposal works."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, permutations

from cdna.flow import Graph, Program
from cdna.isa import Flow, Instruction, Unit, Wait, access_of, assemble, hazards, wait_of
from cdna.isa.memory import MemoryOperation, Scope
from cdna.isa.waitcnt import WaitRule
from engines.findings import FindingKind, Missing
from engines.sites import Class, Role, Site, sites_in
from engines.waitcheck.flight import Lookback
from engines.waitcheck.indexing import blind_indexing
from engines.waitcheck.spacing import too_close
from engines.waitcheck.uses import missing_waits
from wavesan.repair.barriers import BarrierPlanner, Path
from wavesan.repair.edits import Repair, RepairKind, pausing, waiting, widened
from wavesan.repair.trial import Problem, Trial

Proposal = frozenset[Repair]

_MOST_PLACES = 6  # that are tried for one barrier or fence
# What __syncthreads() compiles to.
_BARRIER = ("s_waitcnt lgkmcnt(0)", "s_barrier")
_UNCONNECTED = (Missing.ORDERING, Missing.ATOMICITY)


class Proposer:
    def __init__(self, program: Program, graph: Graph) -> None:
        self._program, self._graph = program, graph
        self._sites = sites_in(program, graph)

    def delays(self, problems: Iterable[Problem], made: Collection[Repair]) -> set[Repair]:
        """Waits and wait states. They change nothing but timing, so all can be inserted at once."""
        problems = sorted(problems, key=lambda problem: (problem.finding.distance or 0, problem.sites))
        waits = [each for each in problems if each.finding.missing is Missing.WAIT and each.place]
        spacing = [each for each in problems if each.finding.kind is FindingKind.WAIT_STATE]
        return self._waits(waits, made) | self._pauses(spacing, made)

    def index_waits(self) -> set[Repair]:
        """The waits after which no register index can lead to a load in flight."""
        blind = blind_indexing(self._program, self._graph)
        return {self._repair(RepairKind.WAIT, address, (waiting(wait),)) for address, wait in blind}

    def edges(
        self, problem: Problem, others: Sequence[Problem], made: Collection[Repair]
    ) -> Iterator[Proposal]:
        """Barriers and fences, the likeliest first. One barrier may serve the `others` too."""
        missing = problem.finding.missing
        if problem.finding.kind is not FindingKind.RACE or len(problem.sites) != 2:
            return
        if missing is Missing.RELEASE and problem.place:
            scalar = self._is_scalar(problem.sites[0])
            code = (
                ("s_dcache_wb", "s_waitcnt lgkmcnt(0)")
                if scalar
                else ("buffer_wbl2 sc1", "s_waitcnt vmcnt(0)")
            )
            yield frozenset({self._repair(RepairKind.RELEASE, problem.place, code)})
        elif missing is Missing.ACQUIRE:
            yield from self._acquires(problem)
        elif missing is Missing.SCOPE:
            yield frozenset(map(self._widening, filter(_is_narrow, self._sites)))
        elif missing is Missing.BARRIER or (missing in _UNCONNECTED and not problem.in_one_workgroup):
            planner = BarrierPlanner(
                self._graph, [it.address for it in made if it.kind is RepairKind.BARRIER]
            )
            alike = [each for each in others if each.finding.missing is missing]
            for chosen in [alike, [problem]] if len(alike) > 1 else [[problem]]:
                paths = [path for each in chosen for path in self._paths(each)]
                for places in islice(planner.covers(paths), _MOST_PLACES):
                    yield frozenset(
                        self._repair(RepairKind.BARRIER, at, _BARRIER, goal) for at, goal in places.items()
                    )

    def hides_lost_update(self, problem: Problem, trial: Trial) -> bool:
        """A barrier between an update's load and its store ends their race, but several waves still store."""
        update, other = map(self._sites.updates.of, (problem.sites[0], problem.sites[-1]))
        if update is None or update != other or not problem.in_one_workgroup:
            return False
        stores_race = any({*each.sites} == {update.store} for each in trial.problems)
        return stores_race or trial.report.stats.same_value_stores > 0

    def _repair(self, kind: RepairKind, address: int, code: tuple[str, ...], protects: int = 0) -> Repair:
        name = self._program.code.sha256
        return Repair(kind, name, self._graph.kernel.name, address, code, protects or address)

    def _instruction(self, address: int) -> Instruction:
        block, position = self._graph.locate(address)
        return block.body.instructions[position]

    def _is_scalar(self, address: int) -> bool:
        return self._instruction(address).unit is Unit.SMEM

    def _waits(self, problems: list[Problem], made: Collection[Repair]) -> set[Repair]:
        """One wait for each access in a round, since it often covers the later uses too."""
        waits: dict[int, Wait] = {}
        covered = set()
        for problem in problems:
            access, other = problem.sites[0], problem.sites[-1]
            place, wait, also = self._static_waits.get((access, other)) or self._wait_for(problem)
            if self._waited(made, place, wait):
                place, wait, also = problem.place or place, Wait(vmcnt=0, lgkmcnt=0), ()
            if access not in covered:
                covered |= {access, *also}
                waits[place] = _both(wait, waits.get(place, Wait()))
        return {self._repair(RepairKind.WAIT, place, (waiting(wait),)) for place, wait in waits.items()}

    def _waited(self, made: Collection[Repair], place: int, wait: Wait) -> bool:
        target = self._instruction(place).target
        earlier = (it.code[0] for it in made if it.kind is RepairKind.WAIT and it.address == place)
        return any((had := wait_of(assemble(target, text))) and _both(had, wait) == had for text in earlier)

    @cached_property
    def _static_waits(self) -> dict[Path, tuple[int, Wait, tuple[int, ...]]]:
        """For each load and early use: where the loosest wait goes, that wait, and the loads it covers."""
        found: dict[Path, tuple[int, Wait, tuple[int, ...]]] = {}
        for fix in missing_waits(self._program, self._graph):
            loads = tuple(use.load.address for use in fix.uses)
            for use in fix.uses:
                place, wait, _ = found.get((use.load.address, use.address), (fix.place, Wait(), ()))
                wait = replace(wait, **{fix.counter: fix.count})
                found[use.load.address, use.address] = min(place, fix.place), wait, loads
        return found

    def _wait_for(self, problem: Problem) -> tuple[int, Wait, tuple[int, ...]]:
        """The loosest wait that completes the earlier access at the finding's place, on every path."""
        assert problem.place is not None
        instruction, wait = self._instruction(problem.sites[0]), Wait()
        access, lookback = access_of(instruction), Lookback(self._program, self._graph)
        block, position = self._graph.locate(problem.place)
        for rule in (rule for rule in WaitRule if access and access.queue in rule.queues):
            pending = lookback.in_flight(block, position, rule, lambda each: each is instruction)
            counts = [each.later for each in pending if each.address == problem.sites[0]]
            wait = replace(wait, **{rule.counter: min(counts) if counts and problem.in_one_workgroup else 0})
        return problem.place, Wait(vmcnt=0, lgkmcnt=0) if wait == Wait() else wait, ()

    def _pauses(self, problems: list[Problem], made: Collection[Repair]) -> set[Repair]:
        lacking = self._lacking if problems else {}
        added: dict[int, int] = {}
        for each in (each for each in made if each.kind is RepairKind.WAIT_STATES):
            target = self._instruction(each.address).target
            states = sum(hazards.wait_states(assemble(target, text)) for text in each.code)
            added[each.address] = added.get(each.address, 0) + states
        fresh: dict[int, int] = {}
        for consumer, producer in sorted({(each.sites[-1], each.sites[0]) for each in problems}):
            between = range(producer + 4, consumer + 4, 4) if producer < consumer else (consumer,)
            if len(between) > 2 * hazards.LONGEST_WINDOW:  # they meet by way of a branch
                between = (consumer,)
            before = sum(added.get(at, 0) for at in between)
            needed = max(lacking.get((producer, consumer), 1) - before, 1)
            if (more := needed - sum(fresh.get(at, 0) for at in between)) > 0:
                fresh[consumer] = fresh.get(consumer, 0) + more
        return {
            self._repair(
                RepairKind.WAIT_STATES, at, pausing(self._instruction(at), added.get(at, 0) + states)
            )
            for at, states in fresh.items()
        }

    @cached_property
    def _lacking(self) -> dict[Path, int]:
        found: dict[Path, int] = {}
        for pair in too_close(self._program, self._graph):
            key = pair.producer, pair.consumer
            found[key] = max(found.get(key, 0), pair.required - pair.found)
        return found

    def _acquires(self, problem: Problem) -> Iterator[Proposal]:
        """After a flag's read, where a compiler puts it; or else before the access that needs it."""
        one_group, reader = problem.in_one_workgroup, problem.sites[1]
        code: tuple[str, ...] = ("buffer_inv sc0",) if one_group else ("buffer_inv sc1",)
        if self._is_scalar(reader):
            code = (*(() if one_group else code), "s_dcache_inv", "s_waitcnt vmcnt(0) lgkmcnt(0)")
        flags = sorted(self._flag_reads, key=lambda site: (site.address > reader, abs(site.address - reader)))
        for flag in () if one_group else flags[:_MOST_PLACES]:
            wait = waiting(Wait(lgkmcnt=0) if flag.instruction.unit is Unit.SMEM else Wait(vmcnt=0))
            after = flag.address + flag.instruction.size
            yield frozenset({self._repair(RepairKind.ACQUIRE, after, (wait, *code), reader)})
        yield frozenset({self._repair(RepairKind.ACQUIRE, reader, code)})

    def _widening(self, site: Site) -> Repair:
        return self._repair(RepairKind.SCOPE, site.address, (widened(site.instruction),))

    @cached_property
    def _flags(self) -> list[Site]:
        return [site for site in self._sites if site.role is Role.FLAG and site.may_touch_global]

    @property
    def _flag_reads(self) -> list[Site]:
        return [site for site in self._flags if site.observes and site.instruction.flow is Flow.NEXT]

    def _paths(self, problem: Problem) -> Iterator[Path]:
        """Which wave came first is the schedule's doing, so both directions count."""
        if problem.in_one_workgroup:
            yield from permutations(problem.sites)
            return
        # One wave reads or writes a flag for its whole workgroup, so it must meet the others.
        for site in problem.sites:
            yield from ((site, flag.address) for flag in self._flags if flag.kind is not Class.LOAD)
            yield from ((flag.address, site) for flag in self._flag_reads)


def _both(first: Wait, second: Wait) -> Wait:
    return Wait(min(first.vmcnt, second.vmcnt), min(first.lgkmcnt, second.lgkmcnt))


def _is_narrow(site: Site) -> bool:
    """On an atomic, sc0 is no scope: it asks for the old value."""
    access = site.access
    if access is None or access.scope != Scope.SC0 or access.operation is MemoryOperation.ATOMIC:
        return False
    return site.kind is Class.FENCE or site.may_touch_global
