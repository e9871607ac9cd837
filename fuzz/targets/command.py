"""`fuzz run TARGET`, for each coverage-guided target."""

import importlib.util
import math
import random
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer

from fuzz.targets.process import Runner, run_process
from fuzz.targets.session import Settings, Summary, fuzz
from fuzz.targets.target import load_target
from wavesan_support.cache import cache_folder
from wavesan_support.commandline import (
    ExitCode,
    JsonFlag,
    UsageError,
    counted,
    print_json,
    printable,
    progress_bar,
)
from wavesan_support.limits import MIB

HELP = {
    "patcher": "Fuzz the patcher with changed code objects, and compare what they compute.",
    "decoder": "Fuzz the instruction decoder.",
    "containers": "Fuzz the readers of code objects, bundles, host binaries and .vmfb files.",
    "trace": "Fuzz the trace reader.",
    "recipe": "Fuzz recipes and the argument notation.",
}


def run_target(
    context: typer.Context,
    seconds: Annotated[float, typer.Option(metavar="N", help="How long to fuzz.")] = 60,
    seed: Annotated[int | None, typer.Option(metavar="N", help="By default, a random one.")] = None,
    runs: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many inputs.")] = None,
    corpus: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a folder in the cache.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Processes at once; by default one, or a cluster's threads."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to fuzz on.")
    ] = None,
    as_json: JsonFlag = False,
) -> ExitCode:
    if not 0 < seconds < math.inf:
        raise UsageError(f"--seconds must be a positive number, not {seconds:g}.")
    if scheduler is None and importlib.util.find_spec("atheris") is None:
        raise UsageError("Fuzzing needs atheris; install it with `pip install 'wavesan[fuzz]'`.")
    name = str(context.info_name)
    seed = random.randrange(1, 1 << 31) if seed is None else seed
    settings = Settings(name, corpus or cache_folder("fuzz") / name, seconds, seed, runs)
    with progress_bar() as progress, ExitStack() as stack:
        runner: Runner = run_process
        if scheduler is not None:
            from fuzz.targets.cluster import Cluster  # noqa: PLC0415 (optional: Dask)

            cluster = stack.enter_context(closing(Cluster(scheduler)))
            runner, jobs = cluster.run, jobs or cluster.threads()
        summary = fuzz(settings, progress, jobs or 1, runner)
    document = {
        "target": name,
        "seed": seed,
        "jobs": jobs or 1,
        **_figures(summary, load_target(name).STAGES),
    }
    document |= {"corpus": str(settings.corpus), "corpus_inputs": len(list(settings.corpus.iterdir()))}
    if as_json:
        print_json(document)
    else:
        _print(document)
    return ExitCode.FOUND if summary.open_findings else ExitCode.OK


def _figures(summary: Summary, stages: tuple[str, ...]) -> dict[str, Any]:
    counts = summary.counts
    reached = {
        stage: sum(counts.stages[each] for each in stages[index:]) for index, stage in enumerate(stages)
    }
    return {
        "seconds": round(counts.seconds, 1),
        "executions": summary.executions,
        "executions_per_second": round(summary.executions / max(counts.seconds, 0.001), 1),
        "cpu_seconds": round(counts.cpu_seconds, 2),
        "memory_mib": counts.memory // MIB,
        "edges": summary.edges,
        "reached": {stage: round(reached[stage] / max(summary.executions, 1), 4) for stage in stages[1:]},
        "findings": [
            {
                "id": each.id,
                "outcome": each.failure.outcome,
                "state": each.state,
                "reason": each.failure.reason,
            }
            for each in summary.findings.values()
        ],
    }


def _print(document: dict[str, Any]) -> None:
    print(
        f"{document['target']}: {counted(document['executions'], 'execution')} in {document['seconds']:g} s, "
        f"{document['executions_per_second']:,g} a second (seed {document['seed']})"
    )
    for stage, share in document["reached"].items():
        print(f"  {share:6.1%} {stage}")
    print(f"  coverage: {counted(document['edges'], 'edge')}")
    print(
        f"  cost: {document['cpu_seconds']:,.0f} s of CPU in {counted(document['jobs'], 'job')}, "
        f"and at most {document['memory_mib']:,} MiB in a process"
    )
    print(f"  corpus: {counted(document['corpus_inputs'], 'input')} in {document['corpus']}")
    for each in document["findings"]:
        known = "" if each["state"] == "open" else f" [{each['state']}]"
        print(f"{each['id']}  {each['outcome']}{known}: {printable(each['reason'])}")
    found = sum(each["state"] == "open" for each in document["findings"])
    print(f"{counted(found, 'finding')}; see `quarantine review`." if found else "Nothing new was found.")
