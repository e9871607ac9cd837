"""The code around the entry probe, which leaves the entry registers as the original descriptor promises."""

from __future__ import annotations

from collections.abc import Iterator

from cdna.codeobject import Descriptor
from cdna.isa import registers

_PRELOAD = "kernarg_preload"
_KERNARG = "kernarg_segment_ptr"
_ID_BITS = 10


def restore_entry(original: Descriptor, patched: Descriptor, spare_pair: int) -> str:
    """Assembly that turns the patched kernel's entry registers into the original's."""
    wanted, present = dict(original.initial_sgprs), patched.initial_sgprs
    preloaded = wanted.pop(_PRELOAD, None)
    lines = []
    if preloaded:
        lines.append(
            f"s_mov_b64 {registers.name(spare_pair, 2)}, {registers.name(present[_KERNARG].start, 2)}"
        )
    moves = [pair for name, run in wanted.items() for pair in zip(run, present[name], strict=True)]
    # Both layouts have one order, so no move overwrites a register that has yet to be moved.
    down = [(to, source) for to, source in moves if to < source]
    up = [(to, source) for to, source in reversed(moves) if to > source]
    lines += [f"s_mov_b32 s{to}, s{source}" for to, source in down + up]
    if original.enable_vgpr_workitem_id < patched.enable_vgpr_workitem_id:
        kept = (1 << _ID_BITS * (original.enable_vgpr_workitem_id + 1)) - 1
        lines.append(f"v_and_b32 v0, {kept:#x}, v0")
    if preloaded:
        lines += _loads(preloaded, spare_pair, 4 * original.kernarg_preload_offset)
        lines.append("s_waitcnt lgkmcnt(0)")
    return "\n".join(lines)


def _loads(run: range, pointer: int, offset: int) -> Iterator[str]:
    """The fewest loads that fill exactly these SGPRs, as their alignment allows."""
    first = run.start
    while first < run.stop:
        size = next(size for size in (8, 4, 2, 1) if first + size <= run.stop and not first % min(size, 4))
        mnemonic = "s_load_dword" + f"x{size}" * (size > 1)
        at = offset + 4 * (first - run.start)
        yield f"{mnemonic} {registers.name(first, size)}, {registers.name(pointer, 2)}, {at:#x}"
        first += size
