"""The supercollider engine: probes delay a wave at an access, and see whether the bytes change."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from engines.patching.engine import PatchingEngine

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.device import Device
    from engines.engine import EngineOptions, Session

NAME = "supercollider"


@dataclass(frozen=True, kw_only=True)
class SuperCollider(PatchingEngine):
    name: str = NAME

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        from engines.supercollider.session import Colliding

        return Colliding(code, device, options)


ENGINE = SuperCollider()
