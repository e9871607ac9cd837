"""Read-modify-write operations. Lanes take their turns from the lowest up, in every space."""

from collections.abc import Callable
from typing import Any

from cdna import native
from cdna.emulator.core import locking
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import EmulatorThread, ResidentWave, Span, Step
from cdna.emulator.core.regions import announce, back_up, notice_poll
from cdna.emulator.installed import observers
from cdna.emulator.state import LANES, Row
from cdna.events import Effect, Space
from cdna.isa.memory import Atomic
from cdna.native import Ptr, f16, f32, f64, function, i32, i64, u16, u32, u64, vector

# These keep the bytes of a word apart, so they may work beside bytes that nobody wrote.
BITWISE = frozenset(
    {
        Atomic.SWAP,
        Atomic.COMPARE_SWAP,
        Atomic.CONDITIONAL_SWAP,
        Atomic.AND,
        Atomic.OR,
        Atomic.XOR,
        Atomic.MASK_OR,
    }
)

_NUMBERS: dict[str, Any] = {"u32": u32, "i32": i32, "u64": u64, "i64": i64, "f32": f32, "f64": f64}


def _conditional_swap(old: Any, data: Any, _: Any) -> Any:
    taken = (data >> 31 & 0x1_0000_0001) * 0xFFFFFFFF
    return old & ~taken | data & taken & 0x7FFFFFFF_7FFFFFFF


# The new value, from the old one, the data, and the second operand.
_RULES: dict[Atomic, Callable[[Any, Any, Any], Any]] = {
    Atomic.SWAP: lambda old, data, _: data,
    Atomic.COMPARE_SWAP: lambda old, data, expected: native.select(old == expected, data, old),
    Atomic.ADD: lambda old, data, _: old + data,
    Atomic.SUB: lambda old, data, _: old - data,
    Atomic.REVERSE_SUB: lambda old, data, _: data - old,
    Atomic.MIN: lambda old, data, _: native.minimum(old, data),
    Atomic.MAX: lambda old, data, _: native.maximum(old, data),
    Atomic.AND: lambda old, data, _: old & data,
    Atomic.OR: lambda old, data, _: old | data,
    Atomic.XOR: lambda old, data, _: old ^ data,
    Atomic.INC: lambda old, data, _: native.select(old >= data, 0, old + 1),
    Atomic.DEC: lambda old, data, _: native.select((old == 0) | (old > data), data, old - 1),
    Atomic.MASK_OR: lambda old, mask, bits: old & ~mask | bits,
    Atomic.WRAP: lambda old, data, second: native.select(old >= data, old - data, old + second),
    Atomic.CONDITIONAL_SWAP: _conditional_swap,
    Atomic.APPEND: lambda old, data, _: old + data,
    Atomic.CONSUME: lambda old, data, _: old - data,
}


def _decode(bits: Any, element: str) -> Any:
    if element == "pk_f16":
        return native.bitcast(bits, vector(f16, 2))
    if element == "pk_bf16":
        return native.bitcast(u32(native.bitcast(bits, vector(u16, 2))) << 16, f32)
    return native.bitcast(bits, _NUMBERS[element])


def _encode(value: Any, element: str, word: Any) -> Any:
    if element == "pk_bf16":
        bits = native.bitcast(value, u32)
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1) >> 16
        value = u16(native.select(value != value, 0x7FFF, nearest_even))
    return native.bitcast(value, word)


def _lane_value(rows: Ptr[Row], lane: u64, dwords: int) -> Any:
    words = native.pointer(u32, rows)
    return words[lane] if dwords == 1 else u64(words[lane + LANES]) << 32 | words[lane]


def _make_update(atomic: Atomic, element: str) -> Any:
    dwords = 2 if element.endswith("64") else 1
    word = u64 if dwords == 2 else u32

    @function
    def update(thread: EmulatorThread, base: u64, span: Span, data: Ptr[Row], returned: Ptr[Row]) -> u64:
        """Gives the lanes whose compare-exchange failed."""
        lanes, failed = span.lanes, u64(0)
        while lanes:
            lane = native.trailing_zeros(lanes)
            place = base + offsets_of(span)[lane]
            old = native.load(word, place)
            operands = old, _lane_value(data, lane, dwords), _lane_value(data + dwords, lane, dwords)
            values = [_decode(bits, element) for bits in operands]
            new = _encode(_RULES[atomic](*values), element, word)
            if new != old:
                if not native.unlikely(thread.dispatch.is_concurrent):
                    native.store(place, new)
                elif native.compare_exchange(native.pointer(word, place), old, new) != old:
                    continue
                thread.changed = 1
            lanes &= lanes - 1
            if atomic is Atomic.COMPARE_SWAP:
                failed |= u64(values[0] != values[2]) << lane
            for row in native.unrolled(dwords):
                native.pointer(u32, returned + row)[lane] = u32(old >> 32 * row)
        return failed

    return update


def make_atomic(atomic: Atomic, element: str) -> Any:
    """What an atomic does to one span."""
    update = _make_update(atomic, element)

    @function
    def operate(slot: ResidentWave, step: Step, span: Span) -> None:
        thread = slot.thread
        data, returned = thread.data + span.row, thread.loaded + span.row
        if native.unlikely(native.address(thread.dispatch.backups)):
            back_up(thread, span)
        if span.space == Space.GLOBAL:
            locking.acquire(thread)
        for observer in observers():
            observer.before_atomic(slot, step, span, update)
        thread.changed = 0
        failed = update(thread, span.base, span, data, returned)
        for observer in observers():
            observer.after_atomic(slot, step, span)
        if span.space == Space.GLOBAL:
            locking.release(thread)
        if failed:
            announce(slot, step, span, failed, Effect.FAILED_EXCHANGE)
        if failed != span.lanes:
            effect = u32(Effect.FETCH_UPDATE) if step.results else u32(Effect.UPDATE)
            announce(slot, step, span, span.lanes & ~failed, effect)
        notice_poll(slot, step, span, native.pointer(u32, returned)[native.trailing_zeros(span.lanes)])

    return operate
