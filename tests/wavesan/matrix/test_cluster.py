"""Real Dask clusters, on loopback."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from cdna.asmkernel import AsmKernel
from quarantine.store import QuarantineStore
from wavesan.errors import UsageError
from wavesan.matrix import Budget, Cell, ResultStore, run_cells, spec
from wavesan.matrix.cluster import DaskPool
from wavesan.matrix.schedule import plan
from wavesan.matrix.worker import perform_remotely
from wavesan.recipe.model import DeviceName, LaunchSpec, Recipe
from wavesan.report.model import Policy


@pytest.fixture
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options) as empty:
        yield empty.scheduler_address


@contextmanager
def worker(address, folder):
    folder.mkdir()
    flags = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads", "1"]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *flags]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_killed_worker_changes_no_result_and_files_come_back(
    wavesan, project, write, results, scheduler, tmp_path
):
    for seed in range(3):
        write(f"recipes/more{seed}.toml", f"seed = {seed}\n" + Path("recipes/racy.toml").read_text())
    path = project('engines = ["record-replay"]')
    assert wavesan("matrix m.toml --out undisturbed").code == 0
    cells = spec.expand(spec.load_matrix(path), path)

    class Unshared(DaskPool):
        """Takes an input away once the last cell is sent, as if the workers were on other machines."""

        def submit(self, task, work, done):
            super().submit(task, work, done)
            if task.cell.id == cells[-1].id:
                Path("src/k.hip").rename("elsewhere")

    with (
        worker(scheduler, tmp_path / "first"),
        worker(scheduler, tmp_path / "second"),
        Client(scheduler, set_as_default=False) as client,
        closing(Unshared(scheduler)) as pool,
    ):
        client.wait_for_workers(2, timeout=120)
        pids = client.run(os.getpid)
        lost = []

        def kill_the_busiest_worker(report, kept):
            if not lost:
                processing = client.processing()
                victim = max(processing, key=lambda address: len(processing[address]))
                lost.extend(processing[victim])
                os.kill(pids[victim], signal.SIGKILL)

        run_cells(cells, Path("out"), pool=pool, listener=kill_the_busiest_worker)
        Path("elsewhere").rename("src/k.hip")
        assert lost
        assert wavesan("matrix m.toml --out out --scheduler", scheduler).err.count("(kept)") == len(cells)
    assert results("out") == results("undisturbed")
    trace = ResultStore(Path("out")).attempts("racy/record-replay/emulator")[0] / "trace"
    assert wavesan("check", trace, "--json").json["verdict"] == "fail"


def test_a_workers_quarantine_entries_come_back(write, tmp_path):
    (tmp_path / "k.hsaco").write_bytes(AsmKernel("ds_write_b32 v0, v0\n.long 0xffffffff", lds=4).build().data)
    launch = LaunchSpec(grid=(1,), block=(1,))
    (task,) = plan(
        [Cell("k", Recipe(object="k.hsaco", engine="record-replay", launch=(launch,)), tmp_path)], Budget()
    )
    (digest,) = task.inputs.values()
    outcome = perform_remotely(task, {}, {digest: (tmp_path / "k.hsaco").read_bytes()}, {digest: 0o644})
    store = ResultStore(tmp_path / "out")
    with store.claimed():
        store.commit("k", store.begin(), outcome)
    assert outcome.report.verdict == "not_checked"
    assert len(QuarantineStore(store.attempts("k")[0] / "quarantine").entries()) == 1


def test_a_gpu_cell_does_not_wait_for_a_cluster_that_has_no_gpu(scheduler, write, tmp_path):
    recipe = Recipe(object=str(write("k.hsaco", "")), device=DeviceName.HIP, policy=Policy.LENIENT)
    with closing(DaskPool(scheduler)) as pool:
        (report,) = run_cells([Cell("k", recipe)], tmp_path / "out", pool=pool)
    assert (report.cell.stopped, "--resources GPU=1" in report.reason) == (True, True)


def test_a_wrong_scheduler_address_gets_one_sentence():
    with pytest.raises(UsageError, match="Cannot reach"):
        DaskPool("nonsense://127.0.0.1")


def test_slurm_jobs_come_from_the_table(wavesan, project, write, results, monkeypatch, tmp_path):
    """A script stands in for sbatch, and runs the job here."""
    sbatch = '#!/bin/sh\ncp "$1" job.sh; setsid bash job.sh > job.log 2>&1 & echo "Submitted batch job $!"'
    write("bin/sbatch", sbatch).chmod(0o755)
    write("bin/scancel", '#!/bin/bash\nkill -- "-$1"').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    project('[slurm]\nqueue = "mi350"\ngpus = 2\ninterface = "lo"\nprologue = ["export HSA_XNACK=7"]')
    assert wavesan("matrix m.toml --out out --only racy").code == 0
    for words in ("#SBATCH -p mi350", "#SBATCH --gres=gpu:2", "--resources GPU=2", "tcp://127.0.0.1:"):
        assert words in Path("job.sh").read_text()
    manifest = ResultStore(Path("out")).attempts("racy/exact/emulator")[0] / "manifest.json"
    assert '"HSA_XNACK": "7"' in manifest.read_text()
