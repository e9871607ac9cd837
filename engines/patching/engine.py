"""The one shape of an engine that patches. Its probes and its session are imported only when used."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.device import Device
    from engines.engine import EngineOptions, Session
    from engines.result import EngineResult


@dataclass(frozen=True, kw_only=True)
class PatchingEngine(ABC):
    """Its instrumenter is registered under the same name."""

    name: str
    dispatches: bool = True

    @abstractmethod
    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session: ...

    def analyze_static(self, code: CodeObject, options: EngineOptions) -> EngineResult:
        from engines.patching.session import analyze_static
        from patcher.probes import find_instrumenter

        return analyze_static(code, find_instrumenter(self.name), options)
