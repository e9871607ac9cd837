"""torch.cuda's streams and events, over the ones that torch has for any device."""

from __future__ import annotations

import time
from typing import Any

import torch


class Event(torch.Event):
    """torch's own methods refuse a subclass as the other event, so those that take one are written here."""

    _timed: bool
    _time: float | None

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Any:
        event = super().__new__(cls, "cuda")
        event._timed, event._time = enable_timing, None
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        super().record(stream)
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds of the host's clock."""
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return 1e3 * (end_event._time - self._time)

    @property
    def cuda_event(self) -> int:
        return int(self.event_id)


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        stream = super().__new__(cls, **identity) if identity else super().__new__(cls, torch.device("cuda"))
        stream.priority = priority
        return stream

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 1, -1

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        return super().__new__(cls, **dict(zip(IDENTITY, identity(stream_ptr), strict=True)))


IDENTITY = ("stream_id", "device_index", "device_type")


def identity(stream: int) -> tuple[int, int, int]:
    """The values of IDENTITY."""
    return stream, 0, int(torch._C._autograd.DeviceType.CUDA)
