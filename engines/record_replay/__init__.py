"""The record-replay engine: probes log what each wave does, and the host replays it through the model.

Every check asks whether its file is a trace, so this module imports nothing heavy.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.device import Device
    from engines.engine import EngineOptions, Session
    from engines.result import EngineResult

NAME = "record-replay"
TRACE_MAGIC = b"\x89WAVESAN TRACE\r\n"


@dataclass(frozen=True)
class RecordReplay:
    """`buffer_bytes` bounds the device's buffer, and `backlog_bytes` the events that wait on the host."""

    buffer_bytes: int = 4 << 30
    backlog_bytes: int = 1 << 30
    name: str = NAME
    dispatches: bool = True

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        from engines.record_replay.session import Recording

        return Recording(self, code, device, options)

    def analyze_static(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        from engines.patching.session import analyze_static
        from engines.record_replay.probes import INSTRUMENTER

        return analyze_static(code, INSTRUMENTER, options)


ENGINE = RecordReplay()


def is_trace(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(TRACE_MAGIC)) == TRACE_MAGIC
    except OSError:
        return False


def replay_trace(path: Path) -> tuple[EngineResult, list[CodeObject]]:
    """Judges a kept trace anew, and gives the code that it holds. Raises EngineError if it is damaged."""
    from engines.record_replay.playback import play

    result, code = play(path)
    return result, [code]
