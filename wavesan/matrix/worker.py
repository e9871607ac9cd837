"""Carries out one task where it has been sent: GPU lock, health checks, the bounded run, the manifest."""

import os
import platform
import re
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import structs

from cdna.device import DeviceError
from wavesan.build import build_id, tool_versions
from wavesan.devices import gpus, health
from wavesan.errors import UsageError
from wavesan.execution import runner
from wavesan.execution.inputs import sha256_of
from wavesan.matrix.cell import Cell, CellManifest, CellOutcome, CellTask
from wavesan.recipe.files import Folder, mirrored
from wavesan.recipe.job import RECORD_REPLAY, prepare
from wavesan.recipe.model import DeviceName
from wavesan.report.model import Report, Verdict
from wavesan_support import bounded
from wavesan_support.limits import MIB, Limits

TRACE = "trace"
_OUTPUT_LIMIT = 256 * MIB
_LOG_KEPT = MIB

# Only what can bear on a result is recorded, and of that nothing which looks like a credential.
_RECORDED = re.compile(
    r"(WAVESAN|HIP|HSA|ROCR|ROCM|AMD|GPU|TRITON|IREE|OMP)_|LD_(LIBRARY_PATH|PRELOAD)$|SLURM_JOB_ID$"
)
_SECRET_NAME = re.compile(r"token|secret|passw|pwd|credential|auth|key|cookie|session|private", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"://[^/\s]*@")
_HIDDEN = "(not recorded)"

Stop = Callable[[], bool]


class Cancelled(Exception):
    """The run is being given up, so this task has no outcome."""


def perform(
    task: CellTask,
    work: Path,
    sick: Mapping[str, str],
    stop: Stop = lambda: False,
    mirror: Path | None = None,
) -> CellOutcome:
    """Leaves the log, the trace and quarantine entries in `work`. GPUs in `sick` are not tried."""
    started, clock = datetime.now(UTC), time.monotonic()
    attempt = partial(_attempt, task, work, stop, mirror)
    if task.build != build_id():
        outcome = failed(task, "The worker has another build of wavesan than the one that runs the matrix.")
    elif task.cell.recipe.device is DeviceName.HIP:
        outcome = _on_gpu(task, attempt, sick, stop)
    else:
        outcome = CellOutcome(attempt({}), blank_manifest(task))
    manifest = structs.replace(
        outcome.manifest,
        tools=tool_versions(),
        host=socket.gethostname(),
        platform=f"{platform.platform()}, Python {platform.python_version()}",
        environment=_without_secrets(
            {name: value for name, value in os.environ.items() if _RECORDED.match(name)}
        ),
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - clock, 3),
    )
    return replace(outcome, manifest=manifest)


def perform_remotely(
    task: CellTask, sick: Mapping[str, str], contents: Mapping[str, bytes], modes: Mapping[str, int]
) -> CellOutcome:
    """For a worker that shares no files with the driver. `contents` and `modes` are by hash."""
    with tempfile.TemporaryDirectory(prefix="wavesan-cell-") as scratch:
        mirror, work = Path(scratch, "inputs"), Path(scratch, "work")
        work.mkdir()
        mirrored(mirror, task.cell.folder).mkdir(parents=True)
        for path, digest in task.inputs.items():
            copy = mirrored(mirror, path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents[digest])
            copy.chmod(modes[digest] | 0o600)
        outcome = perform(task, work, sick, mirror=mirror)
        files = {str(path.relative_to(work)): path.read_bytes() for path in work.rglob("*") if path.is_file()}
    # The report must name files as the driver knows them.
    prefix = msgspec.json.encode(str(mirror))[1:-1]
    report = msgspec.json.decode(msgspec.json.encode(outcome.report).replace(prefix, b""), type=Report)
    return replace(outcome, report=report, files=files)


def blank_manifest(task: CellTask) -> CellManifest:
    recipe = task.cell.recipe
    words = ("", *recipe.command)
    command = tuple(_HIDDEN if _is_secret_word(*pair) else pair[1] for pair in pairwise(words))
    return CellManifest(
        cell=task.cell.id,
        key=task.key,
        recipe=structs.replace(recipe, env=_without_secrets(recipe.env), command=command),
        inputs={str(path): digest for path, digest in task.inputs.items()},
        build=task.build,
    )


def failed(task: CellTask, reason: str) -> CellOutcome:
    return CellOutcome(runner.broken(task.cell.recipe, reason), blank_manifest(task))


def stopped(task: CellTask, reason: str, sick: Mapping[str, str]) -> CellOutcome:
    outcome = failed(task, f"The device is at fault, not the workload: {reason}")
    return replace(outcome, manifest=structs.replace(outcome.manifest, stopped=True), sick=sick)


def _without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: _HIDDEN if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value) else value
        for name, value in sorted(env.items())
    }


def _is_secret_word(before: str, word: str) -> bool:
    """`--token=X`, the X of `--token X`, and a URL with a password."""
    name = (
        word.partition("=")[0] if "=" in word else before if before[:1] == "-" and "=" not in before else ""
    )
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(word))


def _on_gpu(
    task: CellTask, attempt: Callable[[dict[str, str]], Report], known: Mapping[str, str], stop: Stop
) -> CellOutcome:
    def waiting() -> None:
        if stop():
            raise Cancelled

    here = {f"{socket.gethostname()}:{gpu.name}": gpu for gpu in gpus.visible_gpus()}
    sick = {name: known[name] for name in here if name in known}
    while usable := [gpu for name, gpu in here.items() if name not in sick]:
        try:
            with gpus.turn_on(usable, waiting) as gpu:
                name = next(name for name, each in here.items() if each is gpu)
                before = health.probe_gpu(gpu)
                if problem := health.complaint(before):
                    sick[name] = f"the GPU failed its health check ({problem.rstrip('.')})."
                    continue
                report = attempt(gpu.env | {gpus.HELD: gpu.name})
                after = health.probe_gpu(gpu)
        except DeviceError as error:
            return stopped(task, str(error), sick)
        outcome = CellOutcome(report, blank_manifest(task), sick)
        if problem := health.complaint(after):
            sick[name] = f"the GPU failed its health check after a cell ({problem.rstrip('.')})."
            outcome = stopped(task, sick[name], sick)
            discredited = structs.replace(
                report, verdict=Verdict.ERROR, reason=outcome.report.reason, unmet=()
            )
            outcome = replace(outcome, report=discredited)
        checks = [("before", probe) for probe in before] + [("after", probe) for probe in after]
        lines = tuple(f"{when}, {probe.name}: {probe.detail}" for when, probe in checks)
        return replace(outcome, manifest=structs.replace(outcome.manifest, gpu=gpu.name, health=lines))
    return stopped(task, next(iter(sick.values())), sick)


def _attempt(task: CellTask, work: Path, stop: Stop, mirror: Path | None, gpu_env: dict[str, str]) -> Report:
    limits = Limits(task.budget.seconds, task.budget.memory, _OUTPUT_LIMIT)
    function = partial(_inside, task.cell, task.inputs, work, mirror, gpu_env)
    if gpu_env:
        # A process keeps the GPU that it first saw, and must be gone before the health check that follows.
        with bounded.Worker() as fresh:
            run = fresh.call(function, limits, stop=stop)
    else:
        run = bounded.call(function, limits, stop=stop)
    if stop():
        raise Cancelled
    if run.log:
        (work / "log.txt").write_text(run.log[-_LOG_KEPT:], encoding="utf-8")
    if run.value is None:
        return runner.broken(task.cell.recipe, f"The cell {run.reason}.")
    if run.value.verdict is Verdict.PASS:
        (work / TRACE).unlink(missing_ok=True)
    return run.value


def _inside(
    cell: Cell, inputs: Mapping[Path, str], work: Path, mirror: Path | None, env: dict[str, str]
) -> Report:
    """Runs in the bounded process, whose environment is set anew for each call."""
    os.environ.update(env, WAVESAN_QUARANTINE=str(work / "quarantine"))
    try:
        for path, digest in inputs.items():
            copy = mirrored(mirror, path) if mirror else path
            if not copy.is_file() or sha256_of(copy) != digest:
                raise UsageError(f"{path.name} changed while the matrix was running.")
        job = prepare(cell.recipe, Folder(cell.folder, mirror))
        traced = job.default_engine == RECORD_REPLAY and cell.recipe.launch
        extras = runner.Extras(
            save=work / "buffers" if cell.save else None, trace=work / TRACE if traced else None
        )
        return runner.run(job, extras)
    except UsageError as error:
        return runner.broken(cell.recipe, str(error).replace(f"{mirror or ''}{cell.folder}/", ""))
