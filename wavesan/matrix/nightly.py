"""Runs a matrix file: checks its lock, runs its cells, compares them with the baseline, writes results."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from wavesan.errors import UsageError, counted
from wavesan.matrix import baseline as baselines
from wavesan.matrix import evidence, lock, spec
from wavesan.matrix.cluster import DaskPool, slurm_cluster
from wavesan.matrix.pools import LocalPool, WorkerPool
from wavesan.matrix.schedule import plan, run_tasks
from wavesan.matrix.store import ResultStore
from wavesan.report.model import Report, Reports, merged

LOCAL = "local"


@dataclass(frozen=True)
class Choices:
    lock: bool = False
    update_baseline: bool = False
    only: tuple[str, ...] = ()
    scheduler: str | None = None  # a Dask address, or LOCAL to ignore a [slurm] table
    jobs: int | None = None
    retry: bool = False


def run_matrix(path: Path, out: Path, choices: Choices, say: Callable[[str], None]) -> Reports:
    matrix = spec.load_matrix(path)
    cells = spec.expand(matrix, path)
    everything = {cell.id for cell in cells}
    for pattern in choices.only:
        if not any(spec.names_cell(pattern, name) for name in everything):
            raise UsageError(f"--only {pattern} matches no cell; they have names like {cells[0].id}.")
    if choices.only:
        cells = [cell for cell in cells if any(spec.names_cell(pattern, cell.id) for pattern in choices.only)]
    tasks = plan(cells, matrix.budget)

    lock_file, baseline_file = lock.lock_path(path), baselines.baseline_path(path)
    if choices.lock:
        lock.write_lock(lock_file, tasks, partial=bool(choices.only))
        say(f"Locked the inputs in {lock_file}.")
    elif lock_file.exists():
        lock.verify_lock(lock_file, tasks, partial=bool(choices.only))
    else:
        say(f"There is no {lock_file}, so the inputs are not pinned; --lock writes it.")
    replacing = choices.update_baseline and not choices.only
    baseline = baselines.read_baseline(baseline_file) if baseline_file.exists() and not replacing else None

    finished = iter(range(1, len(tasks) + 1))

    def listener(report: Report, kept: bool) -> None:
        say(f"[{next(finished)}/{len(tasks)}] {report.verdict:<11} {report.name}" + " (kept)" * kept)

    store = ResultStore(out)
    with store.claimed():
        with _pool(matrix, choices, store, say) as pool:
            evidence.discard_evidence(out)
            reports = run_tasks(tasks, store, pool, listener, again=choices.retry)
        if choices.update_baseline:
            kept = {name: entry for name, entry in (baseline or {}).items() if name in everything}
            baseline = kept | {report.name: baselines.entry_of(report) for report in reports}
        gone = [name for name in baseline or () if name not in everything]
        results = merged(
            (baselines.compare(report, baseline, matrix.expected) for report in reports),
            (f"The baseline has the cell {name}, and the matrix does not." for name in gone),
            [evidence.acceptance_table(reports)],
        )
        evidence.write_evidence(results, out)
    if choices.update_baseline and baseline is not None:
        if results.exit_code:
            say("The baseline was left as it was: a run with problems cannot be the baseline.")
        else:
            baselines.write_baseline(baseline_file, baseline)
            say(f"Wrote {counted(len(baseline), 'cell')} to {baseline_file}.")
    return results


@contextmanager
def _pool(
    matrix: spec.Matrix, choices: Choices, store: ResultStore, say: Callable[[str], None]
) -> Iterator[WorkerPool]:
    if choices.scheduler == LOCAL or not (choices.scheduler or matrix.slurm):
        with closing(LocalPool(choices.jobs or matrix.jobs)) as local:
            yield local
        return

    if choices.scheduler and choices.scheduler != "slurm":
        with closing(DaskPool(choices.scheduler)) as pool:
            if not pool.has_workers():
                say(f"The scheduler at {choices.scheduler} has no workers yet; waiting for them.")
            yield pool
        return
    if matrix.slurm is None:
        raise UsageError("To run on Slurm, the matrix file needs a [slurm] table.")
    if shutil.which("sbatch") is None:
        raise UsageError(f"The matrix has a [slurm] table, but there is no sbatch; try --scheduler {LOCAL}.")
    with slurm_cluster(matrix.slurm, store.root / "slurm") as cluster:
        cluster.scale(jobs=matrix.slurm.jobs)
        say(f"Asked Slurm for {counted(matrix.slurm.jobs, 'job')}.")
        with closing(DaskPool(cluster, grows=bool(matrix.slurm.gpus))) as pool:
            yield pool
