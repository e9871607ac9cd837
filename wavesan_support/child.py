"""One child process and its descendants: started apart, watched against limits, ended together."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavesan_support.limits import MIB, BoundedRun, Ending, Limits

if TYPE_CHECKING:
    import psutil

_TICK = 0.05
# Finding descendants reads the whole process table, so it is done less often than the rest.
_DESCENDANTS_SECONDS = 0.25
_READ = 1 << 16


class Child:
    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        capture: bool = True,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        stream = subprocess.PIPE if capture else None
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb")
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL if capture else None,
                stdout=stream,
                stderr=stream,
                env=env,
                cwd=cwd,
                pass_fds=(theirs, *pass_fds),
                start_new_session=True,
            )
            _die_with_us(theirs, self._process.pid)
        except OSError:
            self._lifeline.close()
            raise
        finally:
            os.close(theirs)
        pipes = [pipe.fileno() for pipe in (self._process.stdout, self._process.stderr) if pipe]
        self._captured = {pipe: bytearray() for pipe in pipes}
        self._open = set(pipes)
        self._family: set[psutil.Process] = set()
        self.begin(Limits())

    def begin(self, limits: Limits) -> None:
        """Starts the clock and the output afresh."""
        self.limits = limits
        self._started = self._weighed = time.monotonic()
        self._counted = 0.0
        for output in self._captured.values():
            output.clear()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exited(self) -> bool:
        # The child is not reaped until `end`, so that its id cannot pass to another process.
        if self._process.returncode is not None:
            return True
        try:
            return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:  # the host program ignores SIGCHLD
            return True

    def wait(self, channel: int | None = None, events: int = select.POLLIN) -> bool:
        """Collects output for a moment. True if `channel` is ready."""
        poller = select.poll()
        for pipe in self._open:
            poller.register(pipe, select.POLLIN)
        if channel is not None:
            poller.register(channel, events)
        # Pipes that have closed mean that the child is about to exit.
        patience = 0.001 if self._captured and not self._open and self._elapsed() < 1 else _TICK
        if self.limits.seconds is not None:
            patience = min(patience, max(0.0, self.limits.seconds - self._elapsed()))
        ready = {descriptor for descriptor, _ in poller.poll(patience * 1000)}
        for pipe in ready & self._open:
            self._collect(pipe)
        return channel in ready

    def breach(self, stop: Callable[[], bool] | None) -> BoundedRun[Any] | None:
        """If a limit has been passed, or `stop` says so, ends the tree and says which."""
        seconds, memory, output = self.limits.seconds, self.limits.memory, self.limits.output
        if stop is not None and stop():
            ending, reason = Ending.STOPPED, "was stopped"
        elif seconds is not None and self._elapsed() >= seconds:
            ending, reason = Ending.TIME, f"did not finish within {seconds:g} seconds"
        elif output is not None and self._printed() > output:
            ending, reason = Ending.OUTPUT, f"printed more than {output:,} bytes"
        elif (resident := self._resident()) and memory is not None and resident > memory:
            ending, reason = Ending.MEMORY, f"needed more than {memory // MIB:,} MiB of memory"
        else:
            return None
        self.end()
        return self.result(ending, None, reason, f"{ending} limit")

    def result(self, ending: Ending, value: Any, reason: str = "", cause: str = "") -> BoundedRun[Any]:
        self._drain()
        streams = [bytes(output[: self.limits.output]) for output in self._captured.values()]
        stdout, stderr = streams or (b"", b"")
        return BoundedRun(ending, value, reason, cause or reason, stdout, stderr, self._elapsed())

    def end(self) -> int:
        """Kills whatever is left of the tree, and gives the child's exit status."""
        if self._process.returncode is None:
            if not self.exited:
                # Stopped processes cannot start others while they are being counted.
                self._signal_group(signal.SIGSTOP)
                self._find_descendants()
            self._signal_group(signal.SIGKILL)
            self._kill_strays()
            self._process.wait()
            self._drain()
            self.release()
        return self._process.returncode

    def release(self) -> None:
        """Closes our ends of the pipes."""
        self._open.clear()
        for pipe in (self._process.stdout, self._process.stderr, self._lifeline):
            if pipe:
                pipe.close()

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _printed(self) -> int:
        return sum(map(len, self._captured.values()))

    def _collect(self, pipe: int) -> None:
        data = os.read(pipe, _READ)
        self._captured[pipe] += data
        if not data:
            self._open.discard(pipe)

    def _drain(self) -> None:
        for pipe in list(self._open):
            poller = select.poll()
            poller.register(pipe, select.POLLIN)
            # A pipe holds little; the bound is for a stray process that keeps writing.
            for _ in range(16):
                if pipe in self._open and poller.poll(0):
                    self._collect(pipe)

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _find_descendants(self) -> None:
        """Notes descendants, so that one that later leaves the group and its parent is still known."""
        import psutil  # noqa: PLC0415 (start-up: a quick call never needs it)

        self._counted = time.monotonic()
        with suppress(psutil.Error):
            root = psutil.Process(self._process.pid)
            self._family = {each for each in self._family if each.is_running()} | {root}
            self._family.update(root.children(recursive=True))

    def _kill_strays(self) -> None:
        if not self._family:
            return
        import psutil  # noqa: PLC0415 (start-up: a quick call never needs it)

        for process in self._family:
            with suppress(psutil.Error):
                for each in (*process.children(recursive=True), process) if process.is_running() else ():
                    with suppress(psutil.Error):
                        each.kill()

    def _resident(self) -> int:
        """The tree's memory; 0 between samples, so that a quick call never pays for one."""
        now = time.monotonic()
        if now - self._weighed < _TICK:
            return 0
        import psutil  # noqa: PLC0415 (start-up: a quick call never needs it)

        self._weighed = now
        if now - self._counted >= _DESCENDANTS_SECONDS:
            self._find_descendants()
        total = 0
        for process in self._family:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total


def _die_with_us(lifeline: int, group: int) -> None:
    """Has the kernel kill the group when our end of the pipe closes, as it does even if we are killed."""
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
        if hasattr(fcntl, "F_SETSIG"):
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
