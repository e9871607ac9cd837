"""Listens for the Python processes of a `wavesan run`, and answers them one at a time."""

from __future__ import annotations

import os
import socket
import struct
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from importlib.resources import files
from multiprocessing.connection import Connection
from pathlib import Path

from cdna.emulator import Emulator
from wavesan.frontend.client import SOCKET
from wavesan.frontend.messages import TENSOR_ADDRESSES
from wavesan.server.program_run import ProgramRun
from wavesan.server.python.process import PythonProcess


class _TensorMapping:
    """Every process has its tensors at the same addresses, so the server maps those of one at a time."""

    def __init__(self) -> None:
        self._owner: int | None = None
        self._holder = Emulator()

    def attach(self, pid: int, descriptor: int) -> None:
        if self._owner != pid:
            self.detach(self._owner)
            file = os.open(f"/proc/{pid}/fd/{descriptor}", os.O_RDWR)
            try:
                self._holder.adopt(TENSOR_ADDRESSES.start, len(TENSOR_ADDRESSES), descriptor=file)
            finally:
                os.close(file)
            self._owner = pid

    def detach(self, pid: int | None) -> None:
        if self._owner == pid:
            self._holder.close()
            self._owner = None


# One for all the runs in this process, since they share its addresses.
_TURN, _MAPPING = threading.Condition(threading.Lock()), _TensorMapping()


class PythonListener:
    """Its folder holds the socket, and all that a Python needs to import wavesan.frontend when it starts."""

    def __init__(self, run: ProgramRun) -> None:
        self._run, self._closed = run, False
        self._folder = tempfile.TemporaryDirectory(prefix="wavesan-python-")
        folder, package = Path(self._folder.name), Path(str(files("wavesan")))
        (folder / "wavesan").symlink_to(package)
        (folder / "sitecustomize.py").write_bytes((package / "frontend" / "sitecustomize.py").read_bytes())
        self._listener = socket.socket(socket.AF_UNIX)
        directory = os.open(folder, os.O_PATH)  # its path may be too long for a socket's address
        self._listener.bind(f"/proc/self/fd/{directory}/{SOCKET}")
        os.close(directory)
        self._listener.listen(1024)
        self._processes: list[PythonProcess] = []
        self.used = False
        _start(self._accept)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        return {
            **base,
            "PYTHONPATH": os.pathsep.join(filter(None, [self._folder.name, base.get("PYTHONPATH")])),
        }

    def close(self) -> None:
        """Waits for the request in progress, and hands every process's findings to the run."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()
        with _TURN:
            self._closed = True
            for process in list(self._processes):
                self._end(process)
            _TURN.notify_all()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                _start(partial(self._serve, self._listener.accept()[0]))

    def _serve(self, line: socket.socket) -> None:
        credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        pid = struct.unpack("3i", credentials)[0]
        process = PythonProcess(self._run, pid, partial(_MAPPING.attach, pid))
        self._processes.append(process)
        self.used = True
        with Connection(line.detach()) as connection, suppress(EOFError, OSError):
            while True:
                number, events, request = connection.recv()
                with _TURN:
                    _TURN.wait_for(lambda: self._closed or not self._run.halted)  # it is about to be killed
                    if self._closed:
                        return
                    answer = process.exchange(events, request)
                connection.send((number, answer))
        with _TURN:
            self._end(process)

    def _end(self, process: PythonProcess) -> None:
        if process in self._processes:
            self._processes.remove(process)
            process.close()
            _MAPPING.detach(process.pid)


def _start(function: Callable[[], None]) -> None:
    threading.Thread(target=copy_context().run, args=(function,), daemon=True).start()
