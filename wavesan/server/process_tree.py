"""Runs a program together with every process that it starts, those in the background included."""

from __future__ import annotations

import marshal
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from wavesan_support.child import Child, describe_exit
from wavesan_support.limits import BoundedRun, Ending, Limits

IDLE_SECONDS = 5.0  # background processes that do nothing for this long are taken to be daemons
_IDLE_SHARE = 0.02  # of one core
_GRACE_SECONDS = 2.0  # from SIGTERM to SIGKILL
_LOOK_SECONDS = 0.2  # between looks at what the processes have mapped
_GPU_DRIVER = b"/dev/kfd"
_GPU_FILES = re.compile(rb" r-xp .*(/[^/\n]*/libamdhip64)|/dev/kfd$", re.MULTILINE)  # a linker only reads it


class ProcessTree:
    """The program keeps our standard input and output. It must be closed."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        self.left_running: list[tuple[str, int]] = []  # the name and id of each process that had to be killed
        self._mapped: dict[tuple[str, int], set[bytes]] = {}  # by name and id: each one's GPU files
        self._looked = 0.0
        self._answers, theirs = os.pipe()
        try:
            with os.fdopen(os.memfd_create("wavesan-command"), "w+b") as request:
                marshal.dump((list(command), dict(environment)), request)
                request.seek(0)
                descriptors = request.fileno(), theirs
                reaper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
                self._reaper = Child(
                    [*reaper, *map(str, descriptors)], capture=False, cwd=folder, pass_fds=descriptors
                )
        except BaseException:
            os.close(self._answers)
            raise
        finally:
            os.close(theirs)

    def wait(self, seconds: float | None, stop: Callable[[], bool]) -> BoundedRun[int]:
        """Waits for the program, and then for its background processes while they work.

        Raises OSError if the program cannot be started.
        """
        reaper, status = self._reaper, None
        reaper.begin(Limits(seconds=seconds, memory=None, output=None))
        since, used, announced = 0.0, 0.0, False
        while status is None or not reaper.exited:
            if reaper.wait(self._answers) and status is None:
                status = self._read_status()
                since, used = time.monotonic(), self._cpu_seconds()
            self._look_at_maps()
            if breach := reaper.breach(stop):
                return breach
            if status is not None and time.monotonic() - since >= IDLE_SECONDS:
                since, used, before = time.monotonic(), self._cpu_seconds(), used
                if abs(used - before) < _IDLE_SHARE * IDLE_SECONDS:
                    self.left_running = self._names()
                    break
                if not announced:
                    names = ", ".join(dict.fromkeys(name for name, _ in self._names()))
                    print(f"wavesan: the program has ended; waiting for {names}", file=sys.stderr)
                announced = True
        return reaper.result(Ending.CRASHED if status < 0 else Ending.FINISHED, status, describe_exit(status))

    def bypassing(self, library: Path, served: Container[int]) -> list[tuple[str, int]]:
        """The processes that were seen with a HIP runtime other than `library`, or with a GPU mapped."""
        ours = os.fsencode(f"/{library.parent.name}/libamdhip64")
        return [
            (name, pid)
            for (name, pid), files in self._mapped.items()
            if pid not in served and (ours not in files or _GPU_DRIVER in files)
        ]

    def close(self) -> None:
        """Ends what is left. SIGTERM comes first, so that a compiler can remove its temporary files."""
        try:
            for process in self._processes():
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
            while not self._reaper.exited and time.monotonic() < deadline:
                time.sleep(0.01)
        finally:
            self._reaper.end()
            os.close(self._answers)

    def _look_at_maps(self) -> None:
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        for process in self._processes():
            with suppress(OSError, psutil.Error):
                name, maps = process.name(), Path(f"/proc/{process.pid}/maps").read_bytes()
                if files := [match[1] or match[0] for match in _GPU_FILES.finditer(maps)]:
                    self._mapped.setdefault((name, process.pid), set()).update(files)
        self._looked = time.monotonic()

    def _read_status(self) -> int:
        match os.read(self._answers, 64).split()[:2]:
            case [b"exit", status]:
                return int(status)
            case [b"error", number]:
                raise OSError(int(number), os.strerror(int(number)))
        return self._reaper.end()  # the program has killed its whole process group

    def _processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if not self._reaper.exited:
                return psutil.Process(self._reaper.pid).children(recursive=True)
        return []

    def _names(self) -> list[tuple[str, int]]:
        names = []
        for process in self._processes():
            with suppress(psutil.Error):
                names.append((process.name(), process.pid))
        return names

    def _cpu_seconds(self) -> float:
        """Those of the processes, and of our own threads that serve them."""
        seconds = time.process_time() - time.thread_time()
        for process in self._processes():
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        return seconds
