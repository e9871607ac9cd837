"""Runs the cells that have no result yet, and writes each result as it comes."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import msgspec
from msgspec import structs

from wavesan.build import build_id, tool_versions
from wavesan.errors import UsageError, about
from wavesan.execution.inputs import Hasher
from wavesan.execution.runner import refuse_vacuous
from wavesan.matrix.cell import Budget, Cell, CellOutcome, CellTask
from wavesan.matrix.pools import LocalPool, WorkerPool
from wavesan.matrix.store import History, ResultStore
from wavesan.recipe.files import Folder
from wavesan.recipe.job import offering_setup, prepare
from wavesan.report.model import Report, Standing, Verdict

# Told of each cell's report, and whether it was found in the output folder.
Listener = Callable[[Report, bool], None]


def plan(cells: Iterable[Cell], budget: Budget) -> list[CellTask]:
    """Checks every recipe and hashes its inputs, so that nothing runs unless all of them can."""
    hasher = Hasher()
    tasks: dict[str, CellTask] = {}
    for cell in cells:
        if cell.id in tasks:
            raise UsageError(f"Two cells are named {cell.id}; give one of the recipes another name.")
        folder = cell.folder.resolve()
        with about(cell.id), offering_setup(cell.recipe):
            job = prepare(cell.recipe, Folder(folder))
            refuse_vacuous(job)
            inputs = hasher.inputs(job)
            hashes = [*inputs.values(), *hasher.machine_inputs(job)]
        # The key leaves out where the files are, so that a checkout may move before a run is resumed.
        identity = (cell.recipe, hashes, cell.save, build_id(), tool_versions())
        key = hashlib.sha256(msgspec.json.encode((identity, budget.seconds, budget.memory))).hexdigest()
        tasks[cell.id] = CellTask(replace(cell, folder=folder), inputs, key, build_id(), budget)
    return list(tasks.values())


def run_cells(
    cells: Iterable[Cell],
    out: Path,
    budget: Budget | None = None,
    *,
    pool: WorkerPool | None = None,
    listener: Listener | None = None,
) -> list[Report]:
    """A report for each cell, in order. With no `pool`, cells run in local processes, one for each core."""
    tasks = plan(cells, budget or Budget())
    store = ResultStore(out)
    with store.claimed(), ExitStack() as stack:
        return run_tasks(tasks, store, pool or stack.enter_context(closing(LocalPool())), listener)


def run_tasks(
    tasks: Sequence[CellTask],
    store: ResultStore,
    pool: WorkerPool,
    listener: Listener | None = None,
    *,
    again: bool = False,
) -> list[Report]:
    """The caller has claimed `store`. With `again`, cells with no verdict get one more attempt."""
    reports: dict[str, Report] = {}

    def settle(task: CellTask, report: Report, attempts: int, *, kept: bool, stopped: bool = False) -> None:
        cell = task.cell
        standing = Standing(
            recipe=cell.recipe.name or cell.id,
            informational=cell.informational,
            attempts=attempts,
            stopped=stopped,
        )
        reports[cell.id] = structs.replace(report, name=cell.id, cell=standing)
        if listener:
            listener(reports[cell.id], kept)

    waiting: deque[tuple[CellTask, int]] = deque()
    for task in tasks:
        history = store.history(task.cell.id, task.key)
        if (
            history.report
            and _is_final(task, history)
            and not (again and history.report.verdict.inconclusive)
        ):
            settle(task, history.report, history.attempts, kept=True)
        else:
            waiting.append((task, history.attempts + 1))

    # Only a window of tasks is with the pool, so the cost of a cell does not grow with their number.
    finished: SimpleQueue[tuple[CellTask, int, Path, CellOutcome]] = SimpleQueue()
    running = 0
    while waiting or running:
        while waiting and running < pool.capacity:
            task, attempt = waiting.popleft()
            work = store.begin()
            pool.submit(task, work, partial(_post, finished, task, attempt, work))
            running += 1
        task, attempt, work, outcome = finished.get()
        running -= 1
        store.commit(task.cell.id, work, outcome)
        if outcome.manifest.stopped or _is_final(task, History(outcome.report, attempt)):
            settle(task, outcome.report, attempt, kept=False, stopped=outcome.manifest.stopped)
        else:
            waiting.appendleft((task, attempt + 1))
    return [reports[task.cell.id] for task in tasks]


def _is_final(task: CellTask, history: History) -> bool:
    assert history.report is not None
    return history.report.verdict is not Verdict.ERROR or history.attempts > task.budget.retries


def _post(
    queue: "SimpleQueue[tuple[CellTask, int, Path, CellOutcome]]",
    task: CellTask,
    attempt: int,
    work: Path,
    outcome: CellOutcome,
) -> None:
    queue.put((task, attempt, work, outcome))
