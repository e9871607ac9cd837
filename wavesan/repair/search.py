"""Searches for the smallest set of repairs that removes every finding that insertion can remove."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from cdna.flow import FlowError, Program
from engines.findings import Missing
from wavesan.repair.edits import Repair, RepairKind, in_order
from wavesan.repair.proposals import Proposal, Proposer
from wavesan.repair.trial import Kernel, Problem, Trial, Workload

_MOST_ROUNDS = 200
_TRIES = 3  # findings of one group that no proposal cures, before the rest of it is left
# An edge early in this list often hides the need for a later one, or stands in for it.
_ORDER = (Missing.SCOPE, Missing.BARRIER, Missing.RELEASE, Missing.ACQUIRE)


class Search:
    """`progress` is told how many of the input's findings are gone, and their total."""

    def __init__(self, workload: Workload, progress: Callable[[int, int], None] | None = None) -> None:
        self._workload, self._progress = workload, progress
        self._program = cache(lambda name: Program(workload.objects[name].code))
        self._proposer = cache(self._new_proposer)
        self._tried: set[frozenset[Repair]] = set()
        self._given_up: set[tuple[object, ...]] = set()
        self._failures: Counter[str] = Counter()  # by group of findings

    def run(self) -> Trial:
        current = baseline = self._workload.baseline
        for _ in range(_MOST_ROUNDS):
            better = self._add_delays(current) or self._add_index_waits(current) or self._add_edge(current)
            if better is None:
                break
            current = better
            if self._progress:
                self._progress(len(baseline.keys - current.keys), len(baseline.keys))
        return current if self._workload.static else self._prune(current, in_order(current.repairs))

    def _new_proposer(self, name: str, kernel: str) -> Proposer | None:
        program = self._program(name)
        try:
            return Proposer(program, program.graph(program.code.kernel(kernel)))
        except FlowError as error:
            self._workload.refusals[kernel] = str(error)
            return None

    def _open(self, trial: Trial) -> Iterable[tuple[Proposer, list[Problem], list[Repair]]]:
        """For each kernel that can be patched, its problems and the repairs that it has so far."""
        problems: dict[Kernel, list[Problem]] = {}
        for problem in trial.problems:
            if problem.kernel not in self._workload.refusals:
                problems.setdefault((problem.object, problem.kernel), []).append(problem)
        for kernel, own in problems.items():
            if proposer := self._proposer(*kernel):
                yield proposer, own, [each for each in trial.repairs if (each.object, each.kernel) == kernel]

    def _attempt(self, repairs: frozenset[Repair]) -> Trial | None:
        if repairs in self._tried:
            return None
        self._tried.add(repairs)
        return self._workload.attempt(repairs)

    def _add_delays(self, current: Trial) -> Trial | None:
        delays = {each for proposer, own, made in self._open(current) for each in proposer.delays(own, made)}
        longer = {_place(each) for each in delays if each.kind is RepairKind.WAIT_STATES}
        kept = {
            it for it in current.repairs if it.kind is not RepairKind.WAIT_STATES or _place(it) not in longer
        }
        trial = self._attempt(frozenset(kept | delays)) if delays - current.repairs else None
        return trial if trial and trial.repairs != current.repairs else None

    def _add_index_waits(self, current: Trial) -> Trial | None:
        proposers = filter(None, (self._proposer(*kernel) for kernel in current.blind))
        waits = {each for proposer in proposers for each in proposer.index_waits()}
        trial = self._attempt(current.repairs | waits) if waits - current.repairs else None
        return trial if trial and trial.blind < current.blind else None

    def _add_edge(self, current: Trial) -> Trial | None:
        for proposer, own, made in self._open(current):
            for problem in sorted(own, key=_rank):
                if _state(problem) in self._given_up or self._failures[problem.finding.group] >= _TRIES:
                    continue
                if trial := self._best(current, problem, proposer, proposer.edges(problem, own, made)):
                    return trial
                self._given_up.add(_state(problem))
                self._failures[problem.finding.group] += 1
        return None

    def _best(
        self, current: Trial, problem: Problem, proposer: Proposer, proposals: Iterable[Proposal]
    ) -> Trial | None:
        """Of the proposals that supply the problem's missing edge, the one that leaves the least to do."""
        best = None
        for proposal in proposals:
            trial = self._attempt(current.repairs | proposal) if proposal - current.repairs else None
            if trial is None or _state(problem) in map(_state, trial.problems):
                continue
            if proposer.hides_lost_update(problem, trial):
                continue
            if (best is None or _cost(trial) < _cost(best)) and self._is_safe(trial, current):
                best = trial
                if not trial.problems:
                    break
        return best

    def _is_safe(self, trial: Trial, current: Trial) -> bool:
        barriers = [{it for it in each.repairs if it.kind is RepairKind.BARRIER} for each in (trial, current)]
        if current.finished and not trial.finished:
            return False
        return barriers[0] == barriers[1] or self._workload.barriers_are_met(trial)

    def _prune(self, current: Trial, suspects: list[Repair]) -> Trial:
        """Drops the suspects if nothing gets worse without them, and otherwise tries each half."""
        if not suspects:
            return current
        rest = current.repairs.difference(suspects)
        trial = self._workload.attempt(rest) if rest else self._workload.baseline
        steady = len(trial.outputs) <= 1 or len(current.outputs) > 1 or bool(current.problems)
        if trial.keys <= current.keys and steady and self._is_safe(trial, current):
            return trial
        if len(suspects) == 1:
            return current
        half = len(suspects) // 2
        return self._prune(self._prune(current, suspects[half:]), suspects[:half])


def _place(repair: Repair) -> tuple[object, ...]:
    return repair.object, repair.kernel, repair.address


def _state(problem: Problem) -> tuple[object, ...]:
    return problem.key, problem.finding.missing, problem.in_one_workgroup


def _rank(problem: Problem) -> int:
    missing = problem.finding.missing
    return _ORDER.index(missing) if missing in _ORDER else len(_ORDER)


def _cost(trial: Trial) -> tuple[int, ...]:
    return len(trial.problems), len(trial.repairs), trial.report.stats.wave_instructions
