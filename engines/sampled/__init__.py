"""The sampled engine: probes set and check watchpoints at a small share of a kernel's accesses."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from engines.engine import EngineError
from engines.patching.engine import PatchingEngine

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.device import Device
    from engines.engine import EngineOptions, Session

NAME = "sampled"
PERIOD_VARIABLE = "WAVESAN_SAMPLE_PERIOD"
DEFAULT_PERIOD = 32
PERIOD_MAX = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Sampled(PatchingEngine):
    """A wave watches one access in `period`: by default, what the environment says."""

    period: int | None = None
    name: str = NAME

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        from engines.sampled.session import Sampling

        return Sampling(code, device, options, self.period or _chosen_period())


def _chosen_period() -> int:
    text = os.environ.get(PERIOD_VARIABLE, "").strip() or str(DEFAULT_PERIOD)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= PERIOD_MAX):
        raise EngineError(f"{PERIOD_VARIABLE} must be a whole number from 1 to {PERIOD_MAX:,}, not {text!r}.")
    return int(text)


ENGINE = Sampled()
