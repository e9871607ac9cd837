"""Generates small programs of accesses, waits, barriers, fences and atomics.

Random instructions would nearly always race. So a program is a chain of hand-offs between waves, each
correct as drawn, and then a few of their instructions are dropped, weakened or joined by stray ones.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import count
from random import Random

from cdna.asmkernel import AsmKernel

BUFFER_BYTES = 4096

_FLAGS = 2048  # data lies below, in the buffer and in LDS alike
_LANE_STRIDE = 64
_DRAIN = "s_waitcnt vmcnt(0) lgkmcnt(0)"
_LOAD = re.compile(r"\w+_(?:load|read)_(?!lds)\w+ ([sv])\[?(\d+)")
_SCOPES = ("", "sc0", "sc1", "sc0 sc1")
_SUFFIXES = {1: "byte", 2: "short", 4: "dword", 8: "dwordx2", 16: "dwordx4"}
_WEAKER = (("sc1", "sc0"), ("sc0", ""), ("sc1", ""), ("vmcnt(0)", "vmcnt(1)"), ("lgkmcnt(0)", "lgkmcnt(1)"))
# v1 is a lane's offset and v2 is 0; v[4:5] and v[6:7] are FLAT addresses; v[8:11] is data; v3 is polled.
_PROLOGUE = """
s_load_dwordx2 s[4:5], s[0:1], 0
v_and_b32 v1, 63, v0
v_mul_u32_u24 v1, {stride}, v1
v_readfirstlane_b32 s3, v0
v_mov_b32 v2, 0
s_mov_b64 s[6:7], src_shared_base
v_mov_b32 v6, v1
v_mov_b32 v7, s7
s_waitcnt lgkmcnt(0)
v_mov_b32 v4, v1
v_mov_b32 v5, 0
v_lshl_add_u64 v[4:5], v[4:5], 0, s[4:5]
s_lshr_b32 s3, s3, 6
s_mul_i32 s2, s2, {waves}
s_add_u32 s3, s3, s2
s_mov_b64 exec, {lanes}
"""


@dataclass(frozen=True)
class Generated:
    """It takes one zeroed buffer of BUFFER_BYTES."""

    kernel: AsmKernel
    workgroups: int
    waves: int  # in each


def generate(seed: int) -> Generated:
    return _Writer(Random(seed)).program(f"program{seed}")


class _Writer:
    def __init__(self, chance: Random) -> None:
        self._chance = chance
        self._groups, self._waves = chance.choice((1, 2, 2, 3)), chance.choice((2, 2, 3))
        self._tgsplit = chance.random() < 0.25
        self._slips = chance.choice((0, 0.1, 0.2, 0.35))
        self._code: list[list[str]] = [[] for _ in range(self._groups * self._waves)]
        self._numbers = count(1)
        self._lds_flags: list[int] = []

    def program(self, name: str) -> Generated:
        chance = self._chance
        wave = chance.randrange(len(self._code))
        for _ in range(chance.randint(1, 6)):
            self._accesses(wave)
            following = chance.choice([each for each in range(len(self._code)) if each != wave])
            self._hand_over(wave, following, name)
            wave = following
        self._accesses(wave)
        lines = [_PROLOGUE.format(stride=_LANE_STRIDE, waves=self._waves, lanes=chance.choice((1, 5, 15)))]
        lines += [f"ds_write_b32 v2, v2 offset:{flag}" for flag in self._lds_flags]
        lines += [_DRAIN, "s_barrier"]
        for index, code in enumerate(self._code):
            lines += [
                f"s_cmp_eq_u32 s3, {index}",
                f"s_cbranch_scc0 .L{name}_after{index}",
                *code,
                *self._uses(code),
            ]
            lines += ["s_endpgm", f".L{name}_after{index}:"]
        directives = {"tg_split": int(self._tgsplit)}
        kernel = AsmKernel(
            "\n".join(lines), name, ("ptr",), vgprs=128, sgprs=96, lds=BUFFER_BYTES, directives=directives
        )
        return Generated(kernel, self._groups, self._waves)

    def _uses(self, code: list[str]) -> list[str]:
        """Most loaded values decide a branch at the end. Any other load races with nothing."""
        return branch_on_loads([line for line in code if self._chance.random() < 0.9])

    def _emit(self, wave: int, *lines: str) -> None:
        """Waits and fences, any of which may slip."""
        for line in lines:
            if self._chance.random() < self._slips:
                old, new = self._chance.choice([*(each for each in _WEAKER if each[0] in line), (line, "")])
                line = line.replace(old, new)
            self._code[wave].append(line)
            if self._chance.random() < self._slips / 3:
                self._code[self._chance.choice((wave, self._chance.randrange(len(self._code))))] += (
                    self._access()
                )

    def _accesses(self, wave: int) -> None:
        for _ in range(self._chance.randint(1, 3)):
            lines = self._access()
            if lines[-1].startswith(("s_load", "ds_read", "ds_add", "flat")):
                self._emit(wave, _DRAIN, *["s_dcache_inv"] * lines[-1].startswith("s_load"))
            self._code[wave] += lines

    def _access(self) -> list[str]:
        chance, number = self._chance, next(self._numbers)
        width = chance.choice((1, 2, 4, 4, 4, 4, 8, 16))
        at, dword = chance.randrange(0, 16, width), chance.randrange(0, 16, 4)
        # An access with scope bits is a flag too, and the model gives no meaning to flags of mixed sizes.
        scope = chance.choice(_SCOPES) if width == 4 else ""
        into, data = _registers(16 + number % 28 * 4, width), _registers(8, width)
        loaded = "u" * (width < 4) + _SUFFIXES[width]
        value = (number * 0x01010101) & 0xFFFFFFFF
        fill = [f"v_mov_b32 v{register}, {value:#x}" for register in range(8, 12)]
        flat = chance.choice(("v[4:5]", "v[6:7]"))
        if self._tgsplit:  # where no FLAT address leads to LDS
            flat = "v[4:5]"
        choices = (
            [f"global_load_{loaded} {into}, v1, s[4:5] offset:{at} {scope}"],
            [*fill, f"global_store_{_SUFFIXES[width]} v1, {data}, s[4:5] offset:{at} {scope}"],
            [f"ds_read_{'u' if width < 4 else 'b'}{8 * width} {into}, v1 offset:{at}"],
            [*fill, f"ds_write_b{8 * width} v1, {data} offset:{at}"],
            [f"global_atomic_add v1, v0, s[4:5] offset:{dword}"],
            [f"global_atomic_cmpswap v{16 + number % 28 * 4}, v1, v[2:3], s[4:5] offset:{dword} sc0"],
            [f"ds_add_u32 v1, v0 offset:{dword}"],
            [f"s_load_dword s{16 + number % 64}, s[4:5], {dword} {chance.choice(('', 'glc'))}"],
            [f"s_mov_b32 m0, {dword}", "s_nop 0", "global_load_lds_dword v1, s[4:5]"],
            [f"flat_load_{loaded} {into}, {flat} offset:{at}"],
            [*fill, f"flat_store_{_SUFFIXES[width]} {flat}, {data} offset:{at}"],
        )
        return chance.choices(choices, (6, 8, 4, 5, 2, 1, 1, 1, 1, 1, 1))[0]

    def _hand_over(self, giver: int, taker: int, name: str) -> None:
        near = giver // self._waves == taker // self._waves
        if near and self._chance.random() < 0.4:
            return self._barrier(giver)
        if not near and self._chance.random() < 0.4:  # another wave releases for the workgroup
            self._barrier(giver)
            giver = self._neighbour(giver)
        listener = taker if near or self._chance.random() < 0.6 else self._neighbour(taker)
        flag = _FLAGS + 4 * next(self._numbers)
        write, poll = self._lds_flag(flag) if near and self._chance.random() < 0.6 else self._flag(flag, near)
        self._emit(giver, *(() if near else (_DRAIN, "buffer_wbl2 sc1")), _DRAIN)
        self._code[giver] += ["v_mov_b32 v12, 1", write]
        label = f".L{name}_poll{flag}"
        self._code[listener] += [f"{label}:", "s_sleep 1", *poll, f"s_cbranch_vccnz {label}"]
        self._emit(listener, *["buffer_inv sc1"] * (not near), *["buffer_inv sc0"] * (near and self._tgsplit))
        if listener != taker:
            self._barrier(listener)
        return None

    def _neighbour(self, wave: int) -> int:
        return wave - wave % self._waves + self._chance.randrange(self._waves)

    def _barrier(self, giver: int) -> None:
        first = giver - giver % self._waves
        for wave in range(first, first + self._waves):
            self._emit(wave, *[_DRAIN] * (wave == giver))
            self._code[wave].append("s_barrier")
            self._emit(wave, *["buffer_inv sc0"] * self._tgsplit)

    def _flag(self, flag: int, near: bool) -> tuple[str, list[str]]:
        scope = self._chance.choice(
            _SCOPES[1:] if near or self._chance.random() < self._slips else _SCOPES[2:]
        )
        place = f"s[4:5] offset:{flag}"
        writes = [f"global_atomic_{each} v2, v12, {place}" for each in ("add", "swap", "or")]
        vector = ["s_waitcnt vmcnt(0)", "v_cmp_eq_u32 vcc, 0, v3"]
        polls = (
            [f"global_load_dword v3, v2, {place} {scope}", *vector],
            [f"global_atomic_or v3, v2, v2, {place} sc0", *vector],
            [
                "v_mov_b32 v14, 9",
                "v_mov_b32 v15, 9",
                f"global_atomic_cmpswap v3, v2, v[14:15], {place} sc0",
                *vector,
            ],
            [f"s_load_dword s8, s[4:5], {flag} glc", "s_waitcnt lgkmcnt(0)", "v_cmp_eq_u32 vcc, s8, v2"],
        )
        write = self._chance.choice([*writes, *[f"global_store_dword v2, v12, {place} {scope}"] * 2])
        return write, self._chance.choices(polls, (4, 1, 1, 1))[0]

    def _lds_flag(self, flag: int) -> tuple[str, list[str]]:
        self._lds_flags.append(flag)
        write = self._chance.choice(("ds_write_b32", "ds_add_u32", "ds_or_b32"))
        read = self._chance.choice(("ds_read_b32 v3, v2", "ds_or_rtn_b32 v3, v2, v2"))
        poll = [f"{read} offset:{flag}", "s_waitcnt lgkmcnt(0)", "v_cmp_eq_u32 vcc, 0, v3"]
        return f"{write} v2, v12 offset:{flag}", poll


def branch_on_loads(code: list[str]) -> list[str]:
    """Instructions that use the value of each load in some code, and touch no memory."""
    lines = [_DRAIN]
    for load in filter(None, map(_LOAD.search, code)):
        # The branch is always taken. One that skipped nothing would be no use of the value.
        value = f"{load[1]}{load[2]}"
        lines += [f"v_cmp_eq_u32_e64 vcc, {value}, {value}", "s_cbranch_vccnz 1", "s_endpgm"]
    return lines


def _registers(first: int, width: int) -> str:
    return f"v{first}" if width <= 4 else f"v[{first}:{first + width // 4 - 1}]"
