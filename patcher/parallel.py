"""Rewrites and validates an object; a large one in several processes, to the same bytes.

Each process copies its share of the kernels. When the copies are linked it validates the same kernels in the
final bytes, for which it has the original's analyses at hand.
"""

from __future__ import annotations

import mmap
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from cdna.codeobject import CodeObject, Kernel
from cdna.flow import Program
from cdna.flow.collector import collector_paused
from patcher import rewrite, validate
from patcher.probes import Instrumenter
from patcher.rewrite import Refusal, RewriteOptions, Rewritten
from patcher.validate import Problem

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Progress = Callable[[str, int, int], None]  # a step's name, how much of it is done, and its total

# Each process decodes and analyses the code that its kernels share with the others', in memory of its own.
_SMALLEST_SHARE = 1 << 19
_MOST_PROCESSES = 4
_REPORT_SECONDS = 0.1


def patch(
    code: CodeObject,
    instrumenter: Instrumenter,
    globs: Sequence[str],
    options: RewriteOptions,
    progress: Progress,
    processes: int | None = None,
) -> tuple[Rewritten | Refusal, list[Problem]]:
    """What `rewrite` gives, and what the validator says of it. By default, size decides the processes."""
    kernels = code.select(globs)
    processes = processes or _processes(sum(_sizes(code, kernels)))
    with collector_paused():
        if min(processes, len(kernels)) > 1 and rewrite.refusal_of(code) is None:
            return _together(code, instrumenter, kernels, processes, options, progress)
        program = Program(code)
        patching, validating = partial(progress, "patching"), partial(progress, "validating")
        answer = rewrite.rewrite(code, instrumenter, globs, options, patching, program=program)
        if isinstance(answer, Refusal) or answer.data is None:
            return answer, []
        return answer, validate.validate(code.data, answer.data, validating, program=program)


def _sizes(code: CodeObject, kernels: Sequence[Kernel]) -> list[int]:
    return [1 + (found.size if (found := code.function_at(each.entry)) else 0) for each in kernels]


def _processes(size: int) -> int:
    # Forking is only safe from a process with one thread.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    return min(len(os.sched_getaffinity(0)) if can_fork else 1, _MOST_PROCESSES, size // _SMALLEST_SHARE)


@dataclass(frozen=True)
class _Share:
    """Kernels by rising size. Two processes work through them from both ends, until they meet."""

    kernels: Sequence[Kernel]
    left: int  # an eventfd that counts those which neither has begun
    backwards: bool

    def __iter__(self) -> Iterator[Kernel]:
        with suppress(BlockingIOError):
            for kernel in reversed(self.kernels) if self.backwards else self.kernels:
                os.eventfd_read(self.left)
                yield kernel


def _shares(code: CodeObject, kernels: Sequence[Kernel], processes: int, stack: ExitStack) -> list[_Share]:
    """One for each process. Instances of one template share code, and tend to have like sizes."""
    sized = sorted(zip(_sizes(code, kernels), kernels, strict=True), key=itemgetter(0))
    total, done = sum(size for size, _ in sized), 0
    runs: dict[int, list[Kernel]] = {}  # by pair of processes
    for size, kernel in sized:
        runs.setdefault(done * processes // total // 2, []).append(kernel)
        done += size
    shares = []
    for pair, run in runs.items():
        left = os.eventfd(len(run), os.EFD_SEMAPHORE | os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        stack.callback(os.close, left)
        shares += [_Share(run, left, backwards) for backwards in (False, True)[: processes - 2 * pair]]
    return shares


def _together(
    code: CodeObject,
    instrumenter: Instrumenter,
    kernels: Sequence[Kernel],
    processes: int,
    options: RewriteOptions,
    progress: Progress,
) -> tuple[Rewritten | Refusal, list[Problem]]:
    order: dict[str | None, int] = {kernel.name: index for index, kernel in enumerate(kernels)}
    with ExitStack() as stack:
        # A file in memory hands the linked object to all processes many times faster than their pipes.
        linked = stack.enter_context(os.fdopen(os.memfd_create("linked"), "w+b"))
        work = partial(_work, code, instrumenter, options, linked.fileno())
        shares = _shares(code, kernels, processes, stack)
        channels = [stack.enter_context(_forked(partial(work, share))) for share in shares]
        copies = _gather(channels, partial(progress, "patching"), len(kernels))
        copies.sort(key=lambda copy: order[copy.result.name])
        answer = rewrite.link(code, instrumenter, copies, options)
        del copies
        if isinstance(answer, Refusal) or answer.data is None:
            return answer, []
        linked.write(answer.data)
        linked.flush()
        for channel in channels:
            channel.send(len(answer.data))
        if problems := validate.validate(code.data, answer.data, part=()):
            return answer, problems
        problems = _gather(channels, partial(progress, "validating"), len(kernels))
        return answer, sorted(problems, key=lambda problem: order.get(problem.kernel, -1))


class _Report(NamedTuple):
    """A process's message about one step."""

    done: int  # how many kernels
    results: Sequence[Any]  # those since its last message
    is_last: bool


class _Reporter:
    """Gathers what a process has to say about one step, since each message wakes its parent."""

    def __init__(self, channel: Connection) -> None:
        self._channel, self._due = channel, 0.0
        self._results: list[Any] = []

    def tell(self, done: int, results: Sequence[Any] = (), *, is_last: bool = False) -> None:
        self._results += results
        if is_last or time.monotonic() >= self._due:
            self._channel.send(_Report(done, self._results, is_last))
            self._results, self._due = [], time.monotonic() + _REPORT_SECONDS


def _work(
    code: CodeObject,
    instrumenter: Instrumenter,
    options: RewriteOptions,
    linked: int,
    share: _Share,
    channel: Connection,
) -> None:
    program, reporter = Program(code), _Reporter(channel)
    copier = rewrite.Copier(program, instrumenter, options)
    names: set[str] = set()
    for kernel in share:
        names.add(kernel.name)
        reporter.tell(len(names), [copier.copy(kernel)])
    reporter.tell(len(names), is_last=True)
    # While the copies are linked there is time to free memory for the validator.
    del copier
    patched = cast(bytes, mmap.mmap(linked, channel.recv(), access=mmap.ACCESS_READ))
    problems = []
    if names:
        problems = validate.validate(
            code.data, patched, lambda done, _: reporter.tell(done), program=program, part=names
        )
    reporter.tell(len(names), problems, is_last=True)


def _gather(channels: list[Connection], progress: Callable[[int, int], None], total: int) -> list[Any]:
    """All that the processes send for one step."""
    from multiprocessing.connection import wait  # noqa: PLC0415 (start-up: only large objects fork)

    results: list[Any] = []
    done, busy = dict.fromkeys(channels, 0), list(channels)
    while busy:
        ready = wait(busy)
        for channel in [each for each in busy if each in ready]:
            try:
                message = channel.recv()
            except (EOFError, ConnectionError):
                raise ChildProcessError("One of the patcher's processes died.") from None
            if isinstance(message, BaseException):
                raise message
            done[channel] = message.done
            results += message.results
            if message.is_last:
                busy.remove(channel)
        progress(sum(done.values()), total)
    return results


@contextmanager
def _forked(work: Callable[[Connection], None]) -> Iterator[Connection]:
    import multiprocessing  # noqa: PLC0415 (start-up: only large objects fork)

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run() -> None:
        ours.close()
        try:
            work(theirs)
        except Exception as error:
            traceback.print_exc()
            theirs.send(error)
        # Freeing millions of objects would take seconds.
        os._exit(0)

    process = context.Process(target=run, daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()
