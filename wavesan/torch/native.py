"""Loads device.cpp into the process, and calls it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from wavesan.frontend import messages
from wavesan.frontend.client import Client

# By the numbers of `Kind` in device.cpp.
_EVENTS: tuple[Any, ...] = (
    messages.Mapped,
    messages.Allocated,
    messages.Freed,
    messages.Recorded,
    messages.Waited,
    messages.Destroyed,
    messages.Synchronized,
    messages.UsedOnStream,
    messages.CacheEmptied,
)
_WORD = ctypes.c_uint64
_SIGNATURES: dict[str, tuple[Any, int]] = {  # the result, and how many words it takes
    "install": (None, 3),
    "take_log": (_WORD, 2),
    "forked": (ctypes.c_bool, 0),
    "stream": (_WORD, 0),
    "set_stream": (None, 1),
    "wrap_number": (None, 1),
    "alias": (None, 2),
    "move": (ctypes.c_char_p, 1),
    "resize": (ctypes.c_char_p, 2),
}
_LOG_ENTRIES, _ENTRY_WORDS = 256, 4


class NativeDevice:
    def __init__(self, client: Client, memory_bytes: int) -> None:
        folder, version = Path(torch.__file__).parent, f"{torch.__version__} {torch.version.git_version}"
        path = client.ask(messages.BuildDevice(str(folder), version, torch.compiled_with_cxx11_abi()))
        self._library = library = ctypes.PyDLL(path)
        for name, (result, words) in _SIGNATURES.items():
            function = getattr(library, f"wavesan_{name}")
            function.restype, function.argtypes = result, [_WORD] * words
        self.forked, self.set_stream = library.wavesan_forked, library.wavesan_set_stream
        self._log = (_WORD * (_ENTRY_WORDS * _LOG_ENTRIES))()
        library.wavesan_install(messages.TENSOR_ADDRESSES.start, messages.TENSOR_ADDRESSES.stop, memory_bytes)

    def stream(self) -> int:
        return int(self._library.wavesan_stream())

    def take_events(self) -> Iterator[messages.Event]:
        """For one thread at a time."""
        while count := self._library.wavesan_take_log(ctypes.addressof(self._log), _LOG_ENTRIES):
            words = self._log[: _ENTRY_WORDS * count]
            for start in range(0, len(words), _ENTRY_WORDS):
                event = _EVENTS[words[start]]
                yield event(*words[start + 1 : start + 1 + len(event._fields)])

    def alias(self, tensor: torch.Tensor) -> torch.Tensor:
        """A CPU tensor over the same memory. It must not outlive the device tensor's storage."""
        alias = torch.empty(0, dtype=tensor.dtype, device="cpu")
        self._library.wavesan_alias(alias._cdata, tensor._cdata)
        return alias

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        """Turns a new CPU or meta tensor into a device tensor, in place."""
        if error := self._library.wavesan_move(tensor._cdata):
            raise torch.OutOfMemoryError(error.decode())
        return tensor

    def resize(self, storage: torch.UntypedStorage, size: int) -> None:
        if error := self._library.wavesan_resize(storage._cdata, size):
            raise torch.OutOfMemoryError(error.decode())

    def wrapped_number(self, number: complex) -> torch.Tensor:
        """A tensor that counts as a Python number when types are promoted."""
        kinds = {bool: torch.bool, float: torch.float64, complex: torch.complex128}
        whole = torch.uint64 if isinstance(number, int) and number >= 2**63 else torch.int64
        tensor = torch.scalar_tensor(number, dtype=kinds.get(type(number), whole), device="cpu")
        self._library.wavesan_wrap_number(tensor._cdata)
        return tensor
