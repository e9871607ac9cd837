"""Writes the assembly of a window: the register saves, the probes, and the restores."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from cdna.isa.registers import EXEC_MASK, M0_MASK, SCC_MASK, VCC_MASK
from patcher.assembly import BEYOND, with_prefixed_labels, with_values
from patcher.plan.needs import SKIP, SKIPPED, Needs, Position
from patcher.plan.state import LANES
from patcher.plan.window import BASE, MODE, SAVED, InLanes, Parked, Point, WindowShape

# The two bits of MODE that make vector instructions do something else: VGPR indexing, and VSKIP.
_SWITCHES = "hwreg(HW_REG_MODE, 27, 2)"
_ALL_LANES = "s_mov_b64 exec, -1"

_SAVE = {
    SCC_MASK: "s_cselect_b32 {}, 1, 0",
    EXEC_MASK: "s_mov_b64 {}, exec",
    VCC_MASK: "s_mov_b64 {}, vcc",
    M0_MASK: "s_mov_b32 {}, m0",
}
_RESTORE = {
    EXEC_MASK: "s_mov_b64 exec, {}",
    VCC_MASK: "s_mov_b64 vcc, {}",
    M0_MASK: "s_mov_b32 m0, {}",
    SCC_MASK: "s_cmp_lg_u32 {}, 0",
}


def window_texts(shape: WindowShape, needs: Needs) -> list[str]:
    """One text, or the two that go around the hooked instruction."""
    last = len(shape.points) - 1
    texts = []
    for index, point in enumerate(shape.points):
        clobbers = shape.demand.clobbers[index]
        if point.mode and (shape.skippable or shape.demand.uses_skipped):
            clobbers |= SCC_MASK
        restored = (point.live | EXEC_MASK) & clobbers
        opening = _open(shape) if index == 0 else []
        closing = _close(shape) if index == last else []
        widens = bool(shape.spilled_vectors or shape.vector_state)
        saved = restored | (EXEC_MASK if widens or shape.demand.uses_exec else 0)
        lines = ["s_waitcnt vmcnt(0) lgkmcnt(0)"] * (shape.drain and index == 0)
        if point.mode:
            lines += [f"s_getreg_b32 {_name(MODE)}, {_SWITCHES}", f"s_setreg_imm32_b32 {_SWITCHES}, 0"]
        if index == 0:
            lines += _free_scalars(shape, point)
        lines += _specials(_SAVE, saved) + opening
        if opening and widens:
            lines += _specials(_RESTORE, EXEC_MASK)
        if _ALL_LANES in closing:
            restored |= EXEC_MASK
        closing += _specials(_RESTORE, restored)
        if index == last:
            closing += _return_scalars(shape, point)
        if point.mode:
            closing.append(f"s_setreg_b32 {_SWITCHES}, {_name(MODE)}")
        body = _probe(shape, index, needs.texts[index])
        lines += _guarding(body, closing) if needs.position is Position.GUARD else body + closing
        texts.append(with_values("\n".join(lines), {name: (first, 1) for name, first in shape.borrowed}))
    return texts


def _guarding(body: list[str], closing: list[str]) -> list[str]:
    """Both ways out of a guard close its window; the one that skips then goes beyond the next window."""
    if not closing:
        return [re.sub(rf"{re.escape(SKIP)}\b", BEYOND, text) for text in body]
    again = with_prefixed_labels("\n".join(closing), "again")
    return [*body, *closing, "s_branch through", f"{SKIP}:", again, f"s_branch {BEYOND}", "through:"]


def _keeping_scc(lines: Sequence[str], label: str) -> list[str]:
    """Code that overwrites SCC, once for each value that SCC can have: the PC is its only place to stay."""
    return [
        f"s_cbranch_scc1 {label}.set",
        *lines,
        "s_cmp_lg_u32 0, 0",
        f"s_branch {label}.end",
        f"{label}.set:",
        *lines,
        "s_cmp_eq_u32 0, 0",
        f"{label}.end:",
    ]


def _probe(shape: WindowShape, index: int, text: str) -> list[str]:
    switched = shape.points[index].mode
    if shape.demand.uses_skipped:
        if switched:
            return [f"s_lshr_b32 {_name(SKIPPED)}, {_name(MODE)}, 1", text]
        return [f"s_mov_b32 {_name(SKIPPED)}, 0", text]
    if shape.skippable and switched:
        return [f"s_bitcmp1_b32 {_name(MODE)}, 1", "s_cbranch_scc1 skipped", text, "skipped:"]
    return [text]


def _free_scalars(shape: WindowShape, point: Point) -> list[str]:
    lines = []
    if holder := shape.spilled_holder:
        lines += _in_all_lanes(shape, _stores(shape, holder, holder.spare), point, "park")
    return lines + _write_lanes(shape.spilled_scalars, shape.holder)


def _return_scalars(shape: WindowShape, point: Point) -> list[str]:
    lines = _read_lanes(shape.spilled_scalars, shape.holder)
    if holder := shape.spilled_holder:
        lines += _in_all_lanes(shape, _loads(shape, holder, holder.spare), point, "fetch")
        lines += _wait([holder])
    return lines


def _in_all_lanes(shape: WindowShape, moves: list[str], point: Point, label: str) -> list[str]:
    """For when no SGPR can hold EXEC: the active lanes, and then the others."""
    lines = [*moves, "s_not_b64 exec, exec"] * 2
    holder = [shape.spilled_holder] if shape.spilled_holder else []
    return _base(shape, holder) + (_keeping_scc(lines, label) if point.live & SCC_MASK else lines)


def _open(shape: WindowShape) -> list[str]:
    """Spills vector registers and fetches the state. It may leave all lanes on."""
    fetched = () if shape.fresh else shape.vector_state
    lines = [line for each in shape.spilled_vectors for line in _stores(shape, each, each.spare)]
    lines += [line for each in fetched for line in _loads(shape, each, _home(each))]
    if lines:
        lines = [_ALL_LANES, *_base(shape, (*shape.spilled_vectors, *fetched)), *lines]
    return lines + _wait(fetched) + _read_lanes(() if shape.fresh else shape.scalar_state, LANES)


def _close(shape: WindowShape) -> list[str]:
    """The reverse of `_open`, for the state that was written."""
    scalars = [each for each in shape.scalar_state if each.name in shape.demand.writes_state]
    written = shape.demand.writes_state | ({LANES} if scalars else set())
    vectors = [each for each in shape.vector_state if each.name in written]
    lines = [line for each in vectors for line in _stores(shape, each, _home(each))]
    lines += [line for each in shape.spilled_vectors for line in _loads(shape, each, each.spare)]
    if lines:
        lines = [_ALL_LANES, *_base(shape, (*vectors, *shape.spilled_vectors)), *lines]
    return _write_lanes(scalars, LANES) + lines + _wait(shape.spilled_vectors)


def _stores(shape: WindowShape, parked: Parked, agprs: str) -> list[str]:
    if parked.offset is None:
        return [f"v_accvgpr_write_b32 {_name(agprs, i)}, {_name(parked.name, i)}" for i in range(parked.size)]
    return [
        f"scratch_store_dword off, {_name(parked.name, i)}, {_address(shape, parked.offset + 4 * i)}"
        for i in range(parked.size)
    ]


def _loads(shape: WindowShape, parked: Parked, agprs: str) -> list[str]:
    if parked.offset is None:
        return [f"v_accvgpr_read_b32 {_name(parked.name, i)}, {_name(agprs, i)}" for i in range(parked.size)]
    return [
        f"scratch_load_dword {_name(parked.name, i)}, off, {_address(shape, parked.offset + 4 * i)}"
        for i in range(parked.size)
    ]


def _address(shape: WindowShape, offset: int) -> str:
    return f"{_name(BASE)} offset:{offset}" if shape.far else f"off offset:{shape.area + offset}"


def _base(shape: WindowShape, moved: Iterable[Parked]) -> list[str]:
    return [f"s_mov_b32 {_name(BASE)}, {shape.area}"] if shape.far and _in_scratch(moved) else []


def _wait(loaded: Iterable[Parked]) -> list[str]:
    return ["s_waitcnt vmcnt(0)"] if _in_scratch(loaded) else []


def _in_scratch(moved: Iterable[Parked]) -> bool:
    return any(each.offset is not None for each in moved)


def _write_lanes(scalars: Iterable[InLanes], vector: str) -> list[str]:
    return [
        f"v_writelane_b32 {_name(vector)}, {_name(name, i)}, {lane + i}"
        for name, size, lane in scalars
        for i in range(size)
    ]


def _read_lanes(scalars: Iterable[InLanes], vector: str) -> list[str]:
    return [
        f"v_readlane_b32 {_name(name, i)}, {_name(vector)}, {lane + i}"
        for name, size, lane in scalars
        for i in range(size)
    ]


def _specials(moves: dict[int, str], which: int) -> list[str]:
    return [move.format(_name(SAVED[mask])) for mask, move in moves.items() if which & mask]


def _home(parked: Parked) -> str:
    return f"__home_{parked.name}"


def _name(name: str, index: int | None = None) -> str:
    return f"{{{name}}}" if index is None else f"{{{name}[{index}]}}"
