"""How a run shares its work among jobs and Dask workers, and keeps its memory flat."""

import gc
import threading
from collections import Counter
from functools import lru_cache

import pytest
from distributed import LocalCluster

from fuzz.cli import app
from fuzz.targets import session
from fuzz.targets.collector import Collector
from fuzz.targets.loop import Counts
from fuzz.targets.process import TaskResult, corpus_file
from fuzz.targets.target import TargetResult, load_target
from quarantine.entry import Failure, FailureCase
from quarantine.store import QuarantineStore
from tests.fuzz.targets.test_targets import fuzz  # noqa: F401 (a fixture)
from wavesan_support.commandline import ToolError, invoke

FINDING = FailureCase(b"input", {}), TargetResult("", Failure("wrong", "It is wrong.", "cause"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "quarantine"))

    def run(runner, jobs, **options):
        settings = session.Settings("decoder", tmp_path / "corpus", minimize_seconds=0, **options)
        return session.fuzz(settings, lambda *progress: None, jobs, runner)

    return run


def test_jobs_run_at_once_and_share_the_inputs_but_no_seed(run):
    tasks, together = [], threading.Barrier(3, timeout=60)

    def runner(task, corpus, watch):
        """Its process makes way for another after 20 inputs."""
        tasks.append(task)
        together.wait()
        counts = Counts(Counter(read=min(task.runs, 20)), seconds=2, cpu_seconds=1, memory=task.seed)
        return TaskResult(counts, 10 * task.seed, [FINDING])

    summary = run(runner, 3, seed=5, runs=100)
    assert sorted(task.seed for task in tasks) == [5, 6, 7, 8, 9, 10]
    assert all(task.shares_corpus for task in tasks)
    assert (summary.counts, summary.edges) == (Counts(Counter(read=100), 4, 6, 10), 100)
    assert len(summary.findings) == len(QuarantineStore().entries()) == 1


def test_an_error_stops_the_other_jobs_and_their_findings_are_kept(run):
    started = threading.Event()

    def runner(task, corpus, watch):
        if task.seed == 1:
            started.wait(60)
            raise ToolError("It did not start.")
        started.set()
        while not watch(0):
            threading.Event().wait(0.01)
        return TaskResult(findings=[FINDING])

    with pytest.raises(ToolError, match="did not start"):
        run(runner, 2, seed=1)
    assert [entry.failure.cause for entry in QuarantineStore().entries()] == ["cause"]


def test_an_input_that_ends_a_process_leaves_the_corpus(run, tmp_path):
    fatal, other, *_ = load_target("decoder").seeds()
    run(lambda *arguments: TaskResult(Counts(Counter(read=1)), fatal=fatal), 1, runs=1)
    assert [corpus_file(tmp_path / "corpus", data).exists() for data in (fatal, other)] == [False, True]


def test_a_dask_worker_fuzzes_and_its_inputs_come_back(fuzz, capsys, tmp_path):  # noqa: F811
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options
    ) as cluster:
        flags = ["decoder", "--runs", "300", "--seed", "1", "--scheduler", cluster.scheduler_address]
        assert invoke(app, ["run", *flags, "--corpus", str(tmp_path / "corpus")], "fuzz") == 2
        assert "no workers" in capsys.readouterr().err
        cluster.scale(1)
        cluster.wait_for_workers(1)
        code, document = fuzz(*flags)
    assert (code, document["jobs"], document["executions"]) == (0, 1, 300)
    assert document["corpus_inputs"] > len(load_target("decoder").seeds())


def test_only_large_caches_are_emptied_and_only_when_memory_has_grown(monkeypatch, request):
    request.addfinalizer(gc.enable)
    large, small = lru_cache(None)(lambda key: [key]), lru_cache(None)(lambda key: [key])
    monkeypatch.setattr(gc, "get_objects", lambda: [large, small])
    gc.collect()
    collector, sizes = Collector(growth=20_000), []
    small(0)
    for entries in (2_000, 40_000):
        list(map(large, range(entries)))
        for _ in range(64):
            collector.after_input()
        sizes.append((large.cache_info().currsize, small.cache_info().currsize))
    assert sizes == [(2_000, 1), (0, 1)]
