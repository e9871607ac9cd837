"""Makes HIP calls, and tells whether each one waits, in the same way on AMD's runtime and on wavesan's.

A gate is a `hipStreamWaitValue32` that holds one stream back, with all that is ordered after it. A call waits
if it does not return until the gate opens. All other work ends before the next call, so results repeat.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress

from cdna.hip.abi import SIGNAL_MEMORY

_WORD = ctypes.c_uint64
_SAMPLE_SECONDS = 0.0005
_BLOCKING_SYNC = 4  # hipDeviceScheduleBlockingSync: a thread that waits sleeps, and does not spin


class Threads:
    """Those of one process, but for the mock's queues, which poll all the time."""

    def __init__(self, pid):
        self._folder = f"/proc/{pid}/task"
        self._files = {}

    def are_asleep(self, but=()):
        names = os.listdir(self._folder)  # noqa: PTH208 (it is called 100,000 times)
        for name in self._files.keys() - names:
            if (file := self._files.pop(name)) is not None:
                os.close(file)
        return all(self._is_asleep(name) for name in names if int(name) not in but)

    def _is_asleep(self, name):
        with suppress(OSError):
            if name not in self._files:
                self._files[name] = os.open(f"{self._folder}/{name}/stat", os.O_RDONLY)
            if (file := self._files[name]) is None:
                return True
            title, _, state = os.pread(file, 64, 0).rpartition(b") ")
            if title.endswith(b"mock-queue"):
                os.close(file)
                self._files[name] = None
                return True
            return state.startswith(b"S")
        return False


def _after_activity(resting):
    """It does not start anew, since a server that waits wakes up 40 times a second."""
    return max(resting - 1, 0)


class Runtime:
    def __init__(self, library, server, patience):
        """`server` is wavesan's process, or 0 on the rig. `patience` counts the samples that show rest."""
        self.library, self._patience = ctypes.CDLL(library), patience
        self._device_is_idle = Threads(server).are_asleep if server else ctypes.CDLL(None).mock_kfd_is_idle
        self._for_caller, self._for_watchdog = Threads(os.getpid()), Threads(os.getpid())
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._call = None
        assert self.invoke("hipSetDeviceFlags", _BLOCKING_SYNC) == 0
        signal = _WORD()
        assert self.invoke("hipExtMallocWithFlags", ctypes.addressof(signal), 8, SIGNAL_MEMORY) == 0
        self._signal = _WORD.from_address(signal.value)
        self._signal.value = 0
        self._watchdog = threading.Thread(target=self._watch, daemon=True)
        self._watchdog.start()

    @property
    def has_gate(self):
        return self._closed.is_set()

    def symbol(self, name):
        return ctypes.cast(getattr(self.library, name), ctypes.c_void_p).value

    def invoke(self, name, *words):
        return getattr(self.library, name)(*map(_WORD, words))

    def call(self, name, *words):
        """Gives the status, and whether the call waited for the gate."""
        function, arguments, had_gate = getattr(self.library, name), list(map(_WORD, words)), self.has_gate
        self._call = object()
        status = function(*arguments)
        with self._lock:
            self._call = None
            return status, had_gate and not self.has_gate

    def close_gate(self, stream):
        at_least, address = 0, ctypes.addressof(self._signal)
        status = self.invoke(
            "hipStreamWaitValue32", stream, address, self._signal.value + 1, at_least, 2**32 - 1
        )
        assert status == 0, status
        self._closed.set()

    def open_gate(self):
        self._closed.clear()
        self._signal.value += 1
        self.invoke("hipGetErrorName", 0)  # wavesan would otherwise see the store only at its next tick

    def settle(self):
        """Returns once all work has ended that can."""
        resting, ours = 0, (threading.get_native_id(), self._watchdog.native_id)
        while resting < self._patience:
            if self._device_is_idle() and self._for_caller.are_asleep(but=ours):
                resting += 1
                if resting == 1:
                    continue
            else:
                resting = _after_activity(resting)
            if resting < self._patience:
                time.sleep(_SAMPLE_SECONDS)

    def _watch(self):
        resting, last, ours = 0, None, (threading.get_native_id(),)
        while self._closed.wait():
            time.sleep(2 * _SAMPLE_SECONDS)
            call = self._call
            if call is None or call is not last:
                resting, last = 0, call
            elif self._device_is_idle() and self._for_watchdog.are_asleep(but=ours):
                resting += 1
            else:
                resting = _after_activity(resting)
            with self._lock:
                if resting >= self._patience and self._call is call and self.has_gate:
                    self.open_gate()
