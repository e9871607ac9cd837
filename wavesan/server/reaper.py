"""Starts a program, and lives until the last of its descendants has ended.

Linux makes orphans the children of this process, so none can get out of sight, whatever session it starts.
It runs as a script with the standard library alone. Its arguments are two descriptors: a file with the
command and its environment, and a pipe whose first line is `exit STATUS` or `error ERRNO`.
"""

import ctypes
import marshal
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main(request: int, answer: int) -> None:
    with os.fdopen(request, "rb") as file:
        command, environment = marshal.load(file)
    os.set_inheritable(answer, False)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A signal to the process group is meant for the program.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    program = os.fork()
    if not program:
        try:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execve(command[0], command, environment)
        except OSError as error:
            os.write(answer, f"error {error.errno}\n".encode())
        finally:
            os._exit(127)
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            return
        if pid == program:
            os.write(answer, f"exit {os.waitstatus_to_exitcode(status)}\n".encode())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
