"""A pool of Dask workers, which share no files with us; and Slurm jobs that provide them."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from wavesan.errors import UsageError
from wavesan.matrix import worker
from wavesan.matrix.cell import CellOutcome, CellTask
from wavesan.matrix.pools import Done
from wavesan.matrix.spec import Slurm
from wavesan.recipe.model import DeviceName
from wavesan.report.context import with_local_sources

GPU = "GPU"  # the worker resource that a GPU cell takes one of

_CONNECT_SECONDS = 30
_CAPACITY = 512


def connect(cluster: Any) -> Any:
    """A Dask client. `cluster` is an address or a Dask cluster."""
    try:
        return distributed().Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot reach a Dask scheduler at {cluster}.") from error


class DaskPool:
    """A task whose worker dies is run again elsewhere, by Dask. `cluster` is an address or a Dask cluster."""

    capacity = _CAPACITY

    def __init__(self, cluster: Any, *, grows: bool = False) -> None:
        """With `grows`, workers are expected to join later, so having none with a GPU is no failure."""
        self._client = connect(cluster)
        self._grows = grows
        self._lock = threading.RLock()
        # An input is sent once for as long as some task needs it. It lives in the scheduler's graph,
        # so it outlasts any worker.
        self._contents: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._running: dict[Any, list[Any]] = {}
        self._sick: dict[str, str] = {}
        self._spent: set[str] = set()  # workers that have no healthy GPU left

    def has_workers(self) -> bool:
        return bool(self._client.nthreads())

    def submit(self, task: CellTask, work: Path, done: Done) -> None:
        placement: dict[str, Any] = {}
        if task.cell.recipe.device is DeviceName.HIP:
            placement = {"resources": {GPU: 1}}
            if self._spent or not self._grows:
                healthy = self._gpu_workers() - self._spent
                if not healthy:
                    absent = f"no worker offers one (start them with --resources {GPU}=1)."
                    return done(worker.stopped(task, next(iter(self._sick.values()), absent), {}))
                placement |= {"workers": sorted(healthy), "allow_other_workers": True}
        with self._lock:
            try:
                contents = {digest: self._send(path, digest) for path, digest in task.inputs.items()}
                modes = {digest: path.stat().st_mode & 0o777 for path, digest in task.inputs.items()}
            except OSError as error:
                return done(worker.failed(task, f"Cannot read {error.filename}: {error.strerror}."))
            # Dask looks inside dataclasses for its own objects; a plain object keeps it out of ours.
            errand = _Errand(task, dict(self._sick), modes)
            future = self._client.submit(errand.run, contents, pure=False, **placement)
            self._running[future] = list(contents.values())
        future.add_done_callback(lambda finished: self._finish(finished, task, work, done))

    def close(self) -> None:
        with self._lock:
            self._running.clear()
        self._client.close()

    def _gpu_workers(self) -> set[str]:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        return {address for address, facts in workers.items() if facts["resources"].get(GPU)}

    def _send(self, path: Path, digest: str) -> Any:
        future = self._contents.get(digest)
        if future is None:
            future = self._contents[digest] = self._client.submit(bytes, path.read_bytes(), pure=False)
        return future

    def _finish(self, future: Any, task: CellTask, work: Path, done: Done) -> None:
        with self._lock:
            if self._running.pop(future, None) is None:
                return
        try:
            address, outcome = future.result()
            outcome = replace(outcome, report=with_local_sources(outcome.report))
            self._sick.update(outcome.sick)
            if outcome.manifest.stopped and outcome.manifest.gpu is None and address not in self._spent:
                self._spent.add(address)
                return self.submit(task, work, done)
        except BaseException as error:  # Dask's CancelledError is no Exception
            outcome = worker.failed(task, f"The cluster lost the cell ({type(error).__name__}).")
        done(outcome)


class _Errand:
    def __init__(self, task: CellTask, sick: dict[str, str], modes: dict[str, int]) -> None:
        self._task, self._sick, self._modes = task, sick, modes

    def run(self, contents: dict[str, bytes]) -> tuple[str, CellOutcome]:
        outcome = worker.perform_remotely(self._task, self._sick, contents, self._modes)
        return distributed().get_worker().address, outcome


def slurm_cluster(slurm: Slurm, logs: Path) -> Any:
    """A cluster that has submitted nothing yet. Each job is one worker, with a thread for each core."""
    distributed()
    from dask_jobqueue import SLURMCluster  # noqa: PLC0415 (optional)

    return SLURMCluster(
        queue=slurm.queue,
        account=slurm.account,
        cores=slurm.cores,
        processes=1,
        memory=slurm.memory,
        walltime=slurm.walltime,
        interface=slurm.interface,
        python=slurm.python,
        job_name="wavesan",
        log_directory=str(logs),
        job_script_prologue=list(slurm.prologue),
        job_extra_directives=[f"--gres=gpu:{slurm.gpus}"] * bool(slurm.gpus) + list(slurm.directives),
        worker_extra_args=["--resources", f"{GPU}={slurm.gpus}"] * bool(slurm.gpus),
        scheduler_options={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )


def distributed() -> Any:
    try:
        import distributed as library  # noqa: PLC0415 (optional)
    except ImportError:
        raise UsageError("A cluster needs Dask: install wavesan with its `cluster` extra.") from None
    return library
