"""Asks Linux what the program's threads are doing, to tell whether any of them may still act."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import psutil

# By their numbers on x86-64: the system calls that only another thread or process can end.
_ENDLESS = {34, 61, 130, 247}  # pause, wait4, rt_sigsuspend, waitid
_READS = {0, 19, 45, 47}  # read, readv, recvfrom, recvmsg
_TIMEOUT_POINTERS = {202: 3, 23: 4, 270: 4, 271: 2}  # futex, select, pselect6, ppoll: which argument it is
_TIMEOUT_NUMBERS = {7: 2, 232: 3, 281: 3}  # poll, epoll_wait, epoll_pwait


class Activity(Enum):
    RUNNING = auto()
    SLEEPING = auto()  # it wakes by itself, or when the user types
    BLOCKED = auto()


class ThreadId(NamedTuple):
    process: int
    thread: int


class ThreadState(NamedTuple):
    activity: Activity
    nanoseconds: int  # on a CPU so far


def state_of(thread: ThreadId) -> ThreadState | None:
    """None if the thread has ended."""
    folder = Path(f"/proc/{thread.process}/task/{thread.thread}")
    try:
        letter, *fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    if letter in b"ZX":
        return None
    used = (int(fields[10]) + int(fields[11])) * 10**9 // os.sysconf("SC_CLK_TCK")
    activity = Activity.SLEEPING if letter in b"STt" else Activity.RUNNING
    with suppress(OSError, ValueError):  # neither file is everywhere
        used = int((folder / "schedstat").read_bytes().split()[0])
    with suppress(OSError, ValueError):
        if letter == b"S" and _has_no_timeout(
            *(int(word, 0) for word in (folder / "syscall").read_text().split())
        ):
            activity = Activity.BLOCKED
    return ThreadState(activity, used)


def _has_no_timeout(number: int, *arguments: int) -> bool:
    if number in _TIMEOUT_POINTERS:
        return arguments[_TIMEOUT_POINTERS[number]] == 0
    if number in _TIMEOUT_NUMBERS:
        return arguments[_TIMEOUT_NUMBERS[number]] % 2**32 >= 2**31
    return number in _ENDLESS or (number in _READS and arguments[0] != 0)


def program_threads(pids: Iterable[int]) -> dict[ThreadId, ThreadState]:
    """Those of these processes, and of every other that our child, their ancestor, has started."""
    processes: set[int] = set()
    for pid in pids:
        with suppress(psutil.Error):
            if pid != os.getpid() and pid not in processes:
                line = [psutil.Process(pid), *psutil.Process(pid).parents()]
                root = next((each for each in line if each.ppid() == os.getpid()), line[0])
                processes.update(each.pid for each in (root, *root.children(recursive=True)))
    threads = [
        ThreadId(pid, int(task.name)) for pid in processes for task in Path(f"/proc/{pid}/task").glob("*")
    ]
    return {thread: state for thread in threads if (state := state_of(thread))}
