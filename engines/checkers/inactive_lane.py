"""Finds values that a shuffle, a DPP move or a v_readlane takes from a lane that is off, and that are used.

A shuffle or a DPP move gives 0 for such a lane. The shadow wave gets the reader's own value instead, which is
what a minimum, a maximum or a selection would have kept. v_readlane gives whatever the register held before.
"""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Annotated, Any

from cdna import native
from cdna.device import Fault
from cdna.emulator.alu.dpp import source_lane
from cdna.emulator.core.layout import FIRST_SCALAR, ResidentWave, Step
from cdna.emulator.core.permutes import named_lanes, swizzle_source
from cdna.emulator.handler import OperationFamily, family_of
from cdna.emulator.observer import Handle, KernelCode, Observer, Reported, RunningDispatch
from cdna.emulator.state import ALL_LANES, LANES, Row, active_lanes, scalar32
from cdna.isa import Extension, Flow, Instruction, registers
from cdna.native import Struct, Vector, function, inline, u8, u32, u64
from engines.checkers import poison
from engines.checkers.poison.state import as_nan
from engines.faults import FaultExplainer, ValueFault
from engines.findings import Finding, FindingKind


class _Form(IntEnum):
    BPERMUTE = 0
    SWIZZLE = 1
    DPP_MOVE = 2
    DPP_OPERAND = 3  # of an operation with a second operand
    SWAP = 4  # v_permlane16_swap and v_permlane32_swap
    READ_LANE = 5  # of a register that only the lanes now on have written
    READ_OLDER = 6  # of a register that any lane of the launch may have written


class _Shuffle(Struct):
    """What a tag points to."""

    sources: Annotated[Vector, u8, LANES]  # for each lane, the one that it reads, if that is fixed
    form: u8


class _WaveLanes(Struct):
    launched: u64


class _Pending(Struct):
    own: Row
    lanes: u64  # whose source is off in the current step
    first_source: u64


_HANDLE: Handle[_WaveLanes, Any, _Pending] = Handle(_WaveLanes, thread_record=_Pending)
_ZERO = poison.Source(_HANDLE, 0, poison.Cause.ZERO)
_STALE = poison.Source(_HANDLE, len(poison.Use))


@dataclass(frozen=True, kw_only=True)
class InactiveLaneUse(ValueFault):
    """`origin` reads the lane."""

    use: poison.Use
    lane: int
    is_stale: bool  # it got what the register held, where a shuffle gets 0

    def finding(self, explainer: FaultExplainer) -> Finding:
        got = "a stale value" if self.is_stale else "0"
        message = (
            f"A lane reads lane {self.lane} of its wave, which is off, and gets {got}, which reaches "
            f"{self.use.phrase}; keep every lane on, or drop what comes from those that are not."
        )
        accesses = explainer.accesses(self, "read", "use")
        group = f"{accesses[0].kernel}: lanes that are off at {accesses[0].offset:#x}"
        return explainer.finding(
            self, FindingKind.INACTIVE_LANE, message, space="register", accesses=accesses, group=group
        )


class _InactiveLanes(Observer):
    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        shuffles = {site: shuffle for site, each in found.items() if (shuffle := _shuffle_of(each))}
        if any(each.mnemonic == "v_readlane_b32" for each in found.values()):
            shuffles |= _lane_reads(sorted(found.items()))
        return {site: ctypes.addressof(shuffle) for site, shuffle in shuffles.items()}

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        for each in reported:
            is_stale, use = divmod(each.kind, len(poison.Use))
            yield each.to(
                InactiveLaneUse,
                origin=each.other,
                use=poison.Use(use),
                lane=each.detail,
                is_stale=bool(is_stale),
            )

    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        _HANDLE.wave(slot).launched = active_lanes(slot.wave)

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        if native.unlikely(0 < active_lanes(slot.wave) < ALL_LANES):
            _find_readers(slot, step)

    @inline
    def after_step(self, slot: ResidentWave, step: Step, lanes: u64) -> None:
        if native.unlikely(_HANDLE.thread(slot.thread).lanes):
            _poison_readers(slot, step)


@inline
def _sources(slot: ResidentWave, step: Step) -> Vector:
    shuffle = native.at(_Shuffle, _HANDLE.tag(step))
    if shuffle.form >= _Form.READ_LANE:
        return native.splat(scalar32(slot.wave, step.op, 1) % LANES, LANES)
    return named_lanes(slot.wave, step) if shuffle.form == _Form.BPERMUTE else u32(shuffle.sources)


@function
def _find_readers(slot: ResidentWave, step: Step) -> None:
    form, pending = native.at(_Shuffle, _HANDLE.tag(step)).form, _HANDLE.thread(slot.thread)
    on = _HANDLE.wave(slot).launched if form == _Form.READ_OLDER else active_lanes(slot.wave)
    sources = _sources(slot, step)
    pending.lanes = native.pack(native.splat(on, LANES) >> u64(sources) & 1 == 0) & active_lanes(slot.wave)
    if pending.lanes:
        pending.first_source = sources[native.trailing_zeros(pending.lanes)]
        row = step.data[0] if form <= _Form.SWIZZLE else step.op.sources[u32(form == _Form.DPP_OPERAND)]
        pending.own = slot.wave.rows[row]


@function
def _poison_readers(slot: ResidentWave, step: Step) -> None:
    wave, pending = slot.wave, _HANDLE.thread(slot.thread)
    lanes, pending.lanes = pending.lanes, 0
    shuffle = native.at(_Shuffle, _HANDLE.tag(step))
    if shuffle.form == _Form.SWAP:  # a lane gets `vdst` from below, and the source register from above
        origin = _STALE.origin(slot, step.site, pending.first_source)
        upper = native.pack(u32(shuffle.sources) < native.iota(u32, LANES))
        for row, written in ((step.op.vdst, upper), (step.op.sources[0], ~upper)):
            poison.mark_result(slot, step, u32(row), lanes & written, as_nan(wave.rows[row]), origin)
    elif shuffle.form >= _Form.READ_LANE:
        origin = _STALE.origin(slot, step.site, pending.first_source)
        poison.mark_result(
            slot, step, FIRST_SCALAR + step.op.sdst, 1, as_nan(wave.scalars[step.op.sdst]), origin
        )
    elif zeros := native.pack((wave.rows[step.op.vdst] << 1 == 0) & (pending.own << 1 != 0)) & lanes:
        origin = _ZERO.origin(slot, step.site, pending.first_source)
        origin |= u32(step.family == OperationFamily.EXTREME) * poison.COMPUTED
        poison.mark_result(
            slot, step, u32(step.op.vdst), zeros, wave.rows[step.op.vdst] ^ pending.own, origin
        )


@cache
def _record(form: _Form, sources: tuple[int, ...] = ()) -> Any:
    """The cache also keeps it alive."""
    record = native.ctype(_Shuffle)(form=form)
    record.sources[: len(sources)] = sources
    return record


@cache
def _shuffle_of(instruction: Instruction) -> Any:
    """None for an instruction that reads no other lane, or for which the 0 of one that is off is no fault."""
    if instruction.extension is Extension.DPP:
        is_move = instruction.mnemonic.startswith("v_mov_")
        if not instruction.operand("vdst") or family_of(instruction.mnemonic) is OperationFamily.SUM:
            return None
        if not is_move and not instruction.modifier("bound_ctrl"):  # such a lane keeps its own value
            return None
        form = _Form.DPP_OPERAND if instruction.operand("src1") else _Form.DPP_MOVE
        return _record(form, tuple(_dpp_source(instruction, lane) for lane in range(LANES)))
    if instruction.mnemonic == "ds_swizzle_b32":
        pattern = instruction.modifier("offset")
        return _record(_Form.SWIZZLE, tuple(swizzle_source(pattern, lane) for lane in range(LANES)))
    if instruction.mnemonic.startswith("v_permlane"):
        size = 16 if "16" in instruction.mnemonic else 32
        return _record(_Form.SWAP, tuple(lane ^ size for lane in range(LANES)))
    return _record(_Form.BPERMUTE) if instruction.mnemonic == "ds_bpermute_b32" else None


def _dpp_source(instruction: Instruction, lane: int) -> int:
    """A lane that is masked, or that reads past the end of its row, counts as reading itself."""
    enabled = (
        instruction.modifier("row_mask") >> lane // 16 & instruction.modifier("bank_mask") >> lane // 4 % 4
    )
    source = source_lane(instruction.modifier("dpp_ctrl"), lane)
    return source if source is not None and enabled & 1 else lane


def _lane_reads(code: Sequence[tuple[int, Instruction]]) -> dict[int, Any]:
    """A lane that is off holds a good value after v_writelane, or after code that turned it on."""
    spilled = fresh = 0  # registers of v_writelane, and those written since EXEC last was
    widens, reads = False, {}
    for site, each in code:
        if each.mnemonic == "v_readlane_b32" and each["src0"].is_vector:
            reads[site] = each["src0"].mask, bool(each["src0"].mask & fresh)
        elif each.mnemonic == "v_writelane_b32":
            spilled |= each.writes
        elif each.writes & registers.EXEC_MASK or each.flow not in (Flow.NEXT, Flow.BRANCH):
            has_constant = not all(operand.is_register for operand in each.operands)
            widens |= each.flow is Flow.NEXT and (has_constant or each.mnemonic.startswith("s_not"))
            fresh = 0
        else:
            fresh |= each.writes
    return {
        site: _record(_Form.READ_LANE if is_fresh else _Form.READ_OLDER)
        for site, (register, is_fresh) in reads.items()
        if not register & spilled and (is_fresh or not widens)
    }


CHECKER = _InactiveLanes(_HANDLE)
