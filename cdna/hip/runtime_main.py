"""The program that holds the HIP runtime for `RuntimeProcess`. It imports nothing of wavesan."""

import ctypes
import os
import select
import signal
import sys
import threading
from multiprocessing.connection import Connection


def _leave_with_parent(descriptor: int) -> None:
    """Even from within a call that never returns. The driver then stops the kernels."""
    watch = select.poll()
    watch.register(descriptor, select.POLLRDHUP)
    watch.poll()
    os._exit(0)


def _answer(library: ctypes.CDLL, subject: str | int, detail: list[int] | bytes | int) -> int | bytes | None:
    if isinstance(subject, str) and isinstance(detail, list):
        function = getattr(library, subject, None)  # the C library's functions are found through it too
        if function is None:
            return None
        function.restype = ctypes.c_uint64
        return int(function(*map(ctypes.c_uint64, detail)))
    if isinstance(detail, bytes):
        return ctypes.memmove(int(subject), detail, len(detail))
    assert isinstance(detail, int)
    return bytes((ctypes.c_char * detail).from_address(int(subject)))


def main(path: str, descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C stops
    threading.Thread(target=_leave_with_parent, args=(descriptor,), daemon=True).start()
    parent: Connection = Connection(descriptor)
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        parent.send(str(error))
        return
    try:
        parent.send("")
        while True:
            parent.send(_answer(library, *parent.recv()))
    except (EOFError, OSError):
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
