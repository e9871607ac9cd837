"""Runs batches of work in forked processes, and replaces a process when its caches have grown large.

`multiprocessing.Pool` can neither give neighbouring batches to one process nor retire one by its memory.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import psutil

Batch = TypeVar("Batch")
Answer = TypeVar("Answer")

_MOST_PROCESSES = 4
# A process is replaced when it has grown by _GROWTH bytes and has done _WORTHWHILE bytes of work, which pays
# for filling its caches. It is replaced in any case when it has grown by _MOST_GROWTH.
_GROWTH, _MOST_GROWTH = 130 << 20, 640 << 20
_WORTHWHILE = 2 << 20


def available() -> int:
    """How many processes to use; 0 if this one cannot fork, which is only safe with one thread."""
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if can_fork else 0


def answers(
    work: Callable[[Batch], Answer], batches: Sequence[Batch], processes: int, size: Callable[[Batch], int]
) -> Iterator[Answer]:
    """In any order. Each process gets a run of neighbouring batches; with none, this one does the work."""
    if not processes:
        yield from map(work, batches)
        return
    busy: dict[Connection, tuple[_Process, Iterator[int]]] = {}

    def give(process: _Process | None, share: Iterator[int]) -> None:
        index = next(share, None)
        if index is not None:
            process = process or _Process(lambda index: work(batches[index]))
            busy[process.channel] = process, share
            process.done += size(batches[index])
            process.channel.send(index)
        elif process:
            process.end()

    try:
        for share in _shares(len(batches), processes):
            give(None, share)
        while busy:
            ready = wait(list(busy))
            for channel in [each for each in busy if each in ready]:
                answer, growth = busy[channel][0].receive()
                process, share = busy.pop(channel)
                is_full = growth > (_GROWTH if process.done >= _WORTHWHILE else _MOST_GROWTH)
                if is_full:
                    process.end()
                give(None if is_full else process, share)
                yield answer
    finally:
        for process, _ in busy.values():
            process.end()


def _shares(count: int, processes: int) -> list[Iterator[int]]:
    """Two processes work through a run from both ends until they meet, and then help with the longest."""
    bounds = [count * min(first, processes) // processes for first in range(0, processes + 2, 2)]
    runs = [deque(run) for run in map(range, bounds, bounds[1:])]

    def share(run: deque[int], backwards: bool) -> Iterator[int]:
        while run or (run := max(runs, key=len)):
            yield run.pop() if backwards else run.popleft()

    return [share(runs[index // 2], bool(index % 2)) for index in range(processes)]


class _Process:
    def __init__(self, work: Callable[[int], object]) -> None:
        self.done = 0
        context = multiprocessing.get_context("fork")
        self.channel, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(work, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def _serve(self, work: Callable[[int], object], channel: Connection) -> None:
        self.channel.close()
        memory = psutil.Process().memory_info
        start = memory().rss
        try:
            while True:
                channel.send((work(channel.recv()), memory().rss - start))
        except Exception as error:
            traceback.print_exc()
            channel.send(error)
        finally:
            os._exit(0)  # freeing millions of objects would take seconds

    def receive(self) -> tuple[Any, int]:
        """An answer, and by how many bytes the process has grown."""
        try:
            message: tuple[Any, int] | Exception = self.channel.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError("One of the patcher's processes died.") from None
        if isinstance(message, Exception):
            raise message
        return message

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self._process.close()
        self.channel.close()
