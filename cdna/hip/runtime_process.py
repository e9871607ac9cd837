"""The HIP runtime in a child process.

ROCm aborts its process when a kernel faults, and only the end of that process stops a kernel that hangs.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, ClassVar

from cdna.device import DeviceError, DeviceLost
from cdna.hip.runtime import Runtime, find_runtime


class RuntimeProcess(Runtime):
    _latest: ClassVar[RuntimeProcess | None] = None

    def __init__(self, path: str) -> None:
        self._origin = path, os.getpid()
        ours, theirs = socket.socketpair()
        with theirs:
            script, descriptor = Path(__file__).with_name("runtime_main.py"), theirs.fileno()
            command = [sys.executable, "-I", "-S", str(script), path, str(descriptor)]
            self.child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor])
        self._line: Connection = Connection(ours.detach())
        self._end = weakref.finalize(self, _end, self.child, os.getpid())
        if error := self._exchange():
            raise DeviceError(
                f"The HIP runtime cannot be loaded ({error}); try its folder in LD_LIBRARY_PATH."
            )

    @classmethod
    def current(cls) -> RuntimeProcess:
        """One serves all devices that a process opens, until it is lost."""
        path, latest = find_runtime(), cls._latest
        if latest is None or latest.lost or latest._origin != (path, os.getpid()):
            latest = cls._latest = cls(path)
        return latest

    def invoke(self, name: str, words: Sequence[int]) -> int:
        result: int | None = self._exchange(name, list(words))
        if result is None:
            raise DeviceError(f"The HIP runtime has no {name}; it needs ROCm 6 or later.")
        return result

    def peek(self, address: int, size: int) -> bytes:
        return bytes(self._exchange(address, size))

    def poke(self, address: int, data: bytes) -> None:
        self._exchange(address, data)

    def stop(self, reason: str) -> None:
        super().stop(reason)
        self._end()

    def _exchange(self, *request: object) -> Any:
        if self.lost:
            raise DeviceLost(self.lost)
        try:
            if request:
                self._line.send(request)
            return self._line.recv()
        except (EOFError, OSError):
            self.stop("The HIP runtime has aborted, as it does at a kernel's memory fault or trap.")
            raise DeviceLost(self.lost) from None
        except BaseException:  # its answer would be taken for that of the next request
            self.stop("A call of the HIP runtime was interrupted.")
            raise


def _end(child: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:
        child.kill()
        child.wait()
