"""Calls into a HIP runtime, which is in another process."""

from __future__ import annotations

import os
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from cdna.device import DeviceError
from cdna.hip.abi import status_name

RUNTIME_VARIABLE = "WAVESAN_HIP_RUNTIME"

# A number; bytes to pass a pointer to; the same, copied back afterwards; a pointer to an array of these.
Argument = int | bytes | bytearray | tuple["Argument", ...]

_NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")


class HipError(DeviceError):
    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(message or f"HIP answered {status_name(status)}.")
        self.status = status


def find_runtime() -> str:
    """The path of the real libamdhip64.so."""
    if chosen := os.environ.get(RUNTIME_VARIABLE):
        return str(Path(chosen).absolute())
    roots = (
        os.environ.get("ROCM_PATH"),
        os.environ.get("HIP_PATH"),
        os.environ.get("CONDA_PREFIX"),
        "/opt/rocm",
    )
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *(f"{root}/lib" for root in roots if root)]
    folders += ["/usr/lib/x86_64-linux-gnu", "/usr/lib64"]
    for path in (Path(folder, name) for folder in folders if folder for name in _NAMES):
        if path.is_file():
            return str(path.absolute())
    raise DeviceError(
        f"No HIP runtime was found; install ROCm, set {RUNTIME_VARIABLE} to its libamdhip64.so, "
        "or use --device emulator."
    )


class Runtime(ABC):
    """A subclass reaches the process that holds the runtime; arguments are laid out here."""

    lost = ""  # why it can no longer be used, after which each call raises DeviceLost

    def stop(self, reason: str) -> None:
        self.lost = reason

    @abstractmethod
    def invoke(self, name: str, words: Sequence[int]) -> int:
        """Calls a function of the runtime, or of the C library."""

    @abstractmethod
    def peek(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def poke(self, address: int, data: bytes) -> None: ...

    def call(self, name: str, *arguments: Argument, then_wait_for: int | None = None) -> None:
        """Raises HipError unless the call succeeds. Its arguments last until that stream is done."""
        blocks: list[tuple[int, Argument]] = []
        try:
            status = self.invoke(name, [self._word(argument, blocks) for argument in arguments]) % 2**32
            if then_wait_for is not None and not status:
                status = self.invoke("hipStreamSynchronize", [then_wait_for]) % 2**32
            for address, content in blocks:
                if isinstance(content, bytearray):
                    content[:] = self.peek(address, len(content))
        finally:
            for address, _ in blocks:
                self.invoke("free", [address])
        if status:
            raise HipError(status, f"{name} failed with {status_name(status)}.")

    def ask(self, name: str, *arguments: Argument) -> int:
        """Calls a function whose first parameter points to its result."""
        result = bytearray(8)
        self.call(name, result, *arguments)
        return int.from_bytes(result, "little")

    def place(self, data: bytes) -> int:
        """A copy in host memory, which the caller must `free`."""
        address = self.invoke("malloc", [len(data) + 1])
        if not address:
            raise DeviceError(f"The host has no memory for {len(data):,} bytes.")
        self.poke(address, data)
        return address

    def _word(self, argument: Argument, blocks: list[tuple[int, Argument]]) -> int:
        if isinstance(argument, int):
            return argument % 2**64
        if isinstance(argument, tuple):
            argument = struct.pack(f"<{len(argument)}Q", *(self._word(each, blocks) for each in argument))
        blocks.append((self.place(bytes(argument)), argument))
        return blocks[-1][0]
