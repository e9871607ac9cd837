"""Encodes the code around probes, from one template for each shape of window."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial

import msgspec

from cdna.isa import Target, registers
from patcher.assembly import BEYOND, Template, no_operations, template_of
from patcher.emit.save_restore import window_texts
from patcher.emit.spacing import Piece
from patcher.plan.kernel import Insertion
from patcher.plan.needs import SITE, Needs
from patcher.plan.window import Window, WindowShape

_WORD_MASK = 0xFFFFFFFF
_LITERAL = 4  # bytes
_CACHED = 1 << 15


class Filled(msgspec.Struct, frozen=True, gc=False):
    """All of a piece but the site's address."""

    piece: Piece  # its constants are 0, so that sites share it
    parts: list[bytes]  # the code between the literals that hold that address

    def at(self, site: int) -> bytes:
        return site.to_bytes(_LITERAL, "little").join(self.parts)

    def skipping(self, size: int) -> Filled:
        """A guard whose way out leads past `size` more bytes."""
        template = self.piece.template
        value = int.from_bytes(self.at(0), "little") + template.added([(BEYOND, size // 4)])
        return Filled(self.piece, _parts(template, value.to_bytes(template.size, "little")))


_Templates = Callable[[WindowShape, Needs], list[Template]]
_WithRegisters = Callable[[Window, Needs], list[tuple[Template, int]]]


class Pieces:
    """Its caches do not refer back to it, so they are freed with it even while the collector is paused."""

    def __init__(self, target: Target) -> None:
        self._target = target
        cached = lru_cache(maxsize=_CACHED)
        with_registers = cached(partial(_with_registers, partial(_templates, target)))
        # It gives one piece, or the two that go around the hooked instruction.
        self.of = cached(partial(_fill, with_registers))

    def plain(self, text: str) -> bytes:
        """Assembly that names its registers outright."""
        template = template_of(self._target, text)
        return template.zero.to_bytes(template.size, "little")

    def waiting(self, wait_states: int) -> bytes:
        return _waiting(self._target, wait_states)


def _fill(with_registers: _WithRegisters, insertion: Insertion) -> tuple[Filled, ...]:
    hook, needs, window, operands = insertion
    mask = window.mask | operands | needs.named_outright
    numbers = [(slot.name, hook.operands[slot.name].number) for slot in needs.operands]
    filled = []
    for template, value in with_registers(window, needs):
        value += template.added(numbers)
        raw = value.to_bytes(template.size, "little")
        piece = Piece(template, raw, mask)
        if hook.constants:
            value += template.added((name, each & _WORD_MASK) for name, each in hook.constants.items())
            raw = value.to_bytes(template.size, "little")
        filled.append(Filled(piece, _parts(template, raw)))
    return tuple(filled)


def _with_registers(templates: _Templates, window: Window, needs: Needs) -> list[tuple[Template, int]]:
    numbers = [(slot.name, first) for slot, first in zip(window.shape.slots, window.registers, strict=True)]
    return [(each, each.zero + each.added(numbers)) for each in templates(window.shape, needs)]


@lru_cache(maxsize=1 << 12)
def _templates(target: Target, shape: WindowShape, needs: Needs) -> list[Template]:
    slots = (*shape.slots, *needs.operands)
    return [
        template_of(target, text, slots, needs.constants, needs.named_outright)
        for text in window_texts(shape, needs)
    ]


@cache
def _waiting(target: Target, wait_states: int) -> bytes:
    return b"".join(each.raw for each in no_operations(target, wait_states))


def _parts(template: Template, raw: bytes) -> list[bytes]:
    return [raw[part] for part in _between_sites(template)]


@lru_cache(maxsize=1 << 12)
def _between_sites(template: Template) -> list[slice]:
    places = [bit // 8 for bit in registers.numbers(template.added([(SITE, 1)]))]
    return list(map(slice, [0, *(place + _LITERAL for place in places)], [*places, None]))
