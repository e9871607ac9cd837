"""The inline-shadow engine: probes check every access against shadow memory on the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from engines.patching.engine import PatchingEngine

if TYPE_CHECKING:
    from cdna.codeobject import CodeObject
    from cdna.device import Device
    from engines.engine import EngineOptions, Session

NAME = "inline-shadow"


@dataclass(frozen=True, kw_only=True)
class InlineShadow(PatchingEngine):
    name: str = NAME

    def open(self, code: CodeObject, device: Device, options: EngineOptions) -> Session:
        from engines.inline_shadow.session import Shadowing

        return Shadowing(code, device, options)


ENGINE = InlineShadow()
