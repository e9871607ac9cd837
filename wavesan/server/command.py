"""Runs a program with the server behind it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from cdna.codeobject import DEFAULT_TARGET
from cdna.device import DeviceError
from cdna.emulator import Emulator
from cdna.hip import find_runtime
from engines.gaps import GapKind
from wavesan.devices.access import gpu_turn
from wavesan.errors import UsageError
from wavesan.execution.executor import Executor
from wavesan.recipe.files import Folder
from wavesan.recipe.job import Job, prepare
from wavesan.recipe.model import DeviceName, Recipe
from wavesan.report.model import Policy
from wavesan.server.backends import Backend, Emulated
from wavesan.server.channel import Channel
from wavesan.server.forwarded import Forwarded
from wavesan.server.process_tree import ProcessTree
from wavesan.server.program_run import ProgramRun
from wavesan.server.python.listener import PythonListener
from wavesan.server.service import Service
from wavesan_support.limits import BoundedRun, Ending


def run_program(executor: Executor) -> None:
    """The program keeps our standard input and output."""
    job, recipe, result, run = executor.job, executor.job.recipe, executor.result, ProgramRun(executor)
    with ExitStack() as stack:
        if recipe.device is DeviceName.HIP:
            stack.enter_context(gpu_turn())
        service = stack.enter_context(closing(Service(run, _backend(job))))
        environment, python = service.environment({**os.environ, **recipe.env}), None
        if recipe.device is DeviceName.EMULATOR:
            python = stack.enter_context(closing(PythonListener(run)))
            environment = python.environment(environment)
        ended = _run(job, service, environment, run)
        service.exit_status = ended.value
    run.close()
    result.schedules, result.program_exit = max(result.schedules, 1), ended.value
    if ended.ending is Ending.STOPPED:
        result.notes.append("The program was stopped at its first error.")
    elif ended.ending is Ending.TIME:
        run.gap(GapKind.PROGRAM_TIMED_OUT.gap())
    elif ended.value and recipe.policy is Policy.STRICT and _needed_rocm(run, ended.value):
        result.note(f"The program {ended.reason}.")
    elif ended.value:
        result.failure = result.failure or " ".join(
            [f"The program {ended.reason}.", *(gap.text for gap in result.gaps[:1] + result.unfinished[:1])]
        )
    elif not service.processes and not (python and python.used):
        run.gap(GapKind.NO_HIP_CALL.gap())
    elif not result.dispatches and not result.objects:
        run.gap(GapKind.PROGRAM_LAUNCHED_NOTHING.gap())


def _needed_rocm(run: ProgramRun, status: int) -> bool:
    """Whether the program most likely ended by the exception that told it so."""
    return status > 0 and any(gap.kind is GapKind.NOT_EMULATED for gap in run.result.gaps)


def _run(job: Job, service: Service, environment: dict[str, str], run: ProgramRun) -> BoundedRun[int]:
    command = [str(job.program), *job.recipe.command[1:]]
    with closing(ProcessTree(command, environment, job.folder.path("."))) as tree:
        try:
            ended = tree.wait(job.recipe.timeout, lambda: run.halted)
        except OSError as error:
            raise UsageError(f"{job.recipe.command[0]} cannot be started: {error.strerror}.") from None
        except KeyboardInterrupt:
            run.interrupted = True
            raise
        for name, pid in tree.left_running:
            run.gap(GapKind.STILL_RUNNING.gap(program=name, pid=pid))
        for name, pid in tree.bypassing(
            service.library, {each.pid for each in list(service.processes.values())}
        ):
            run.gap(GapKind.UNSEEN_PROCESS.gap(program=name, pid=pid))
        return ended


def _backend(job: Job) -> Callable[[Callable[[], Channel]], Backend]:
    if job.recipe.device is DeviceName.HIP:
        return partial(Forwarded, library=find_runtime())
    return partial(Emulated, emulator=Emulator(shared=True), target=job.target, devices=job.recipe.gpus)


@contextmanager
def emulated_runtime(target: str = DEFAULT_TARGET) -> Iterator[Path]:
    """A libamdhip64.so whose GPUs are emulated and checked for nothing: it stands in for a real runtime."""
    executor = Executor(prepare(Recipe(object="none", target=target), Folder()))
    with closing(Service(ProgramRun(executor, checking=False), _backend(executor.job))) as service:
        yield service.library
    if executor.result.failure:
        raise DeviceError(executor.result.failure)
