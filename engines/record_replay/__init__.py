"""The record-replay engine: probes log what each wave does, and the host replays it through the model.

Every check asks whether its file is a trace, so this module imports nothing heavy.
"""

from pathlib import Path

TRACE_MAGIC = b"\x89WAVESAN TRACE\r\n"


def is_trace(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(TRACE_MAGIC)) == TRACE_MAGIC
    except OSError:
        return False
