"""Seeded programs with every shape of access, and what an engine and `exact` make of them."""

import struct
from contextlib import closing
from dataclasses import dataclass
from random import Random
from unittest.mock import patch

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from engines.engine import EngineOptions, find_engine
from engines.exact import ENGINE as EXACT
from engines.gaps import GapKind
from engines.inline_shadow import fast_path
from fuzz.reference.programs import Generated, branch_on_loads
from tests.engines.patching.kernels import patched

_PAGE = 1 << 16
_SOURCE = 1024  # from here on the buffer is only read, by direct loads
_DRAIN = "s_waitcnt vmcnt(0) lgkmcnt(0)"
_SIZES = {1: "byte", 2: "short", 4: "dword", 8: "dwordx2", 12: "dwordx3", 16: "dwordx4"}

# s3 is the wave in the grid. Each lane has 64 bytes, at v1 in LDS and from s[4:5], and at v[4:5] and v[6:7]
# as FLAT addresses. Those of lane 0 straddle two pages. The buffer s[12:15] ends among those of lane 1.
_PROLOGUE = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_readfirstlane_b32 s3, v0
    s_lshr_b32 s3, s3, 6
    s_mul_i32 s6, s2, {waves}
    s_add_u32 s3, s3, s6
    v_and_b32 v0, 63, v0
    v_lshlrev_b32 v1, 6, v0
    s_waitcnt lgkmcnt(0)
    v_mov_b32 v4, v1
    v_mov_b32 v5, 0
    v_lshl_add_u64 v[4:5], v[4:5], 0, s[4:5]
    s_mov_b64 s[6:7], src_shared_base
    v_mov_b32 v6, v1
    v_mov_b32 v7, s7
    s_mov_b64 s[12:13], s[4:5]
    s_or_b32 s13, s13, {second}
    s_mov_b32 s14, 76
    s_mov_b32 s15, {fourth}
    s_mov_b64 exec, {lanes}
"""
_DESCRIPTORS = ((0, 0x20000), (0, 0x20000), (48 << 16, 1 << 23), (1 << 31 | 16 << 16, 1 << 23))


class _Writer:
    vgprs, lds = 80, 256

    def __init__(self, seed):
        self._chance = chance = Random(seed)
        self._groups, self._waves = chance.choice((1, 1, 1, 2)), chance.choice((2, 3, 4))
        self._tgsplit, self._skews = chance.random() < 0.25, chance.random() < 0.5
        self._scopes = chance.choice((("",), ("",), ("", "sc0", "sc1"), ("sc0", "sc1", "sc1")))
        self._widths = chance.choice(((4,), (8, 16), (1, 2, 4), (1, 2, 4, 8, 12, 16)))
        kinds = ["ds", "ds", "global", "buffer", "flat", "scalar", "direct", "atomic"]
        self._kinds = chance.sample(kinds, chance.randint(1, 3)) + ["global"] * self._tgsplit
        self._result = 16

    def program(self, name):
        chance = self._chance
        second, fourth = chance.choice(_DESCRIPTORS)
        lines = [
            _PROLOGUE.format(waves=self._waves, second=second, fourth=fourth, lanes=chance.choice((1, 3)))
        ]
        code = [[] for _ in range(self._groups * self._waves)]
        for _ in range(chance.randint(1, 3)):
            for _ in range(chance.randint(1, 4)):
                chance.choice(code).extend(self._access())
            for own in code:
                own += [*self._maybe("s_dcache_wb"), *self._maybe(_DRAIN, "s_waitcnt vmcnt(1) lgkmcnt(1)")]
                own += [*branch_on_loads(own), "s_endpgm"] if chance.random() < 0.05 else ["s_barrier"]
                own += [*self._maybe("buffer_inv sc0"), *self._maybe("s_dcache_inv")]
        for index, own in enumerate(code):
            lines += [
                f"s_cmp_eq_u32 s3, {index}",
                f"s_cbranch_scc0 .L{name}_{index}",
                *own,
                *branch_on_loads(own),
            ]
            lines += ["s_endpgm", f".L{name}_{index}:"]
        directives = {"tg_split": int(self._tgsplit)}
        kernel = AsmKernel(
            "\n".join(lines), name, ("ptr",), vgprs=self.vgprs, sgprs=80, lds=self.lds, directives=directives
        )
        return Generated(kernel, self._groups, self._waves)

    def _maybe(self, line, *weaker):
        return [line] if self._chance.random() < 0.7 else [self._chance.choice(("", *weaker))]

    def _access(self):
        chance = self._chance
        kind, width, stores = chance.choice(self._kinds), chance.choice(self._widths), chance.random() < 0.6
        at = chance.randrange(
            0, 24, 1 if self._skews and chance.random() < 0.5 else 4 if width == 12 else width
        )
        scope, value = chance.choice(self._scopes), chance.choice((1, 1, 1, 2)) * 0x01010101
        self._result += 4
        first = 8 if stores else self._result
        data = f"v{first}" if width <= 4 else f"v[{first}:{first + width // 4 - 1}]"
        fill = [f"v_mov_b32 v{register}, {value:#x}" for register in range(8, 12)]
        verb = f"store_{_SIZES[width]}" if stores else f"load_{'u' * (width < 4)}{_SIZES[width]}"
        flat = "v[4:5]" if self._tgsplit else chance.choice(("v[4:5]", "v[6:7]"))

        def operands(address):
            return f"{address}, {data}" if stores else f"{data}, {address}"

        match kind:
            case "ds" if width in (4, 8) and stores and chance.random() < 0.3:
                line = (
                    f"ds_write2_b{8 * width} v1, {data}, {data} offset0:{at // width} offset1:{24 // width}"
                )
            case "ds":
                name = "write_b" if stores else "read_u" if width < 4 else "read_b"
                line = f"ds_{name}{8 * width} {operands('v1')} offset:{at}"
            case "global":
                line = f"global_{verb} {operands('v1')}, s[4:5] offset:{at} {scope}"
            case "flat":
                line = f"flat_{verb} {operands(flat)} offset:{at} {scope}"
            case "buffer":
                line = f"buffer_{verb} {data}, v1, s[12:15], 0 offen offset:{at & -4} {scope}"
            case "scalar" if chance.random() < 0.3:
                fill = [f"s_mov_b32 s8, {value:#x}"]
                line = f"s_store_dword s8, s[4:5], {at & -4} {'glc' * bool(scope)}"
            case "scalar":
                into = f"s[{self._result}:{self._result + 1}]"
                base = chance.choice(("s_load_dwordx2 {}, s[4:5]", "s_buffer_load_dwordx2 {}, s[12:15]"))
                line = f"{base.format(into)}, {at & -4} {'glc' * bool(scope)}"
            case "direct":
                fill = ["s_mov_b32 m0, 0", f"v_add_u32 v2, {_SOURCE}, v1"]
                line = f"global_load_lds_dword v2, s[4:5] offset:{at & -4}"
            case _:
                fill.append(f"v_mov_b32 v9, {chance.choice((0, 7))}")
                atomics = ("global_atomic_add v1, v8, s[4:5]", "global_atomic_cmpswap v1, v[8:9], s[4:5]")
                line = f"{chance.choice((*atomics, 'ds_add_u32 v1, v8'))} offset:{at & -4}"
        return [*fill, line]


class _RunWriter(_Writer):
    """Its accesses come in runs of one shape, which a probe may check together."""

    vgprs, lds = 256, 8192

    def __init__(self, seed):
        super().__init__(seed)
        chance = self._chance
        self._skews, self._scopes = chance.random() < 0.15, chance.choice((("",), ("",), ("", "sc1")))
        self._widths = chance.choice(((16,), (8, 16), (4, 16), (2, 8, 16), (1, 4, 12, 16)))
        self._kinds = chance.choice(
            (["ds"], ["ds", "direct"], ["global", "buffer"], ["direct", "ds", "global"])
        )
        self._places = chance.choice(((0,), (0, 128), (0, 128, 256, 512, 768)))

    def _access(self):
        chance = self._chance
        lines = [f"v_mov_b32 v{8 + index}, {0x01010101 << index // 4:#x}" for index in range(8)]
        lines += [
            "v_mov_b32 v3, v1",
            f"v_add_u32 v2, {_SOURCE}, v1",
            "s_mov_b32 s20, 128",
            "s_mov_b32 m0, s20",
        ]
        lines += ["s_mov_b64 s[16:17], s[4:5]", f"s_mov_b32 s18, {chance.choice((2048, 1088, 200))}"]
        lines += ["s_mov_b32 s19, 0x20000", "s_nop 0"]
        shapes = [
            (chance.choice(self._kinds), chance.choice(self._widths), chance.random() < 0.4, scope)
            for scope in chance.choices(self._scopes, k=2)
        ]
        for shape in chance.choices(shapes, (6, 1), k=chance.choice((1, 2, 3, 4, 10))):
            lines += self._member(*shape)
            between = ("v_xor_b32 v3, 128, v3", "s_xor_b32 s20, s20, 384", "s_waitcnt vmcnt(1) lgkmcnt(1)")
            lines += [chance.choice(between)] * (chance.random() < 0.15)
        return lines

    def _member(self, kind, width, stores, scope):
        chance = self._chance
        at = chance.randrange(
            0, 48, 1 if self._skews and chance.random() < 0.3 else 16 if width == 12 else width
        )
        place, stores = chance.choice(self._places), stores or self._result + 8 > self.vgprs
        if kind == "direct":
            m0 = chance.choice((f"s_add_i32 m0, s20, {place}", "s_add_u32 m0, m0, 64", "s_mov_b32 m0, s20"))
            size, at = "dwordx4" if width == 16 else "dword", chance.choice((0, 0, at & -16))
            load = chance.choice(
                (f"global_load_lds_{size} v2, s[4:5]", f"buffer_load_{size} v2, s[16:19], 0 offen")
            )
            return [m0, "s_nop 0", f"{load} offset:{at} {'lds' * load.startswith('buffer')}"]
        self._result += 4 * (not stores)
        first = chance.choice((8, 8, 8, 12)) if stores else self._result
        data = f"v{first}" if width <= 4 else f"v[{first}:{first + width // 4 - 1}]"
        operands = f"v3, {data}" if stores else f"{data}, v3"
        verb = f"store_{_SIZES[width]}" if stores else f"load_{'u' * (width < 4)}{_SIZES[width]}"
        if kind == "global":
            return [f"global_{verb} {operands}, s[4:5] offset:{at + place} {scope}"]
        if kind == "buffer":
            descriptor = chance.choice(("s[16:19], 0", "s[16:19], 16", "s[16:19], 0", "s[12:15], 0"))
            return [f"buffer_{verb} {data}, v3, {descriptor} offen offset:{at + place & -4} {scope}"]
        if width in (4, 8) and stores and chance.random() < 0.4:
            return [
                f"ds_write2_b{8 * width} {operands}, {data} offset0:{at // width} offset1:{place // width}"
            ]
        name = "write_b" if stores else "read_u" if width < 4 else "read_b"
        return [f"ds_{name}{8 * width} {operands} offset:{at + place * chance.choice((1, 1, 9))}"]


def in_runs(seed):
    return _RunWriter(seed).program(f"program{seed}")


def without_polls(seed):
    return _Writer(seed).program(f"program{seed}")


@dataclass(frozen=True)
class Answer:
    races: dict  # what is missing, by space and pair of sites
    gaps: tuple
    memory: bytes


def answers(engine, generate, seeds, judge=None, patcher=patched):
    """For each seed, the answer of the engine, or of a judge of its probes, and that of `exact` alone."""
    programs = {seed: generate(seed) for seed in seeds}
    original = build_kernels([each.kernel for each in programs.values()])
    code = patcher(engine.name, original)
    with closing(Emulator()) as device:
        buffer = device.allocate(3 * _PAGE, "p")
        start = (buffer.address + _PAGE & -_PAGE) + _PAGE - 16
        for seed, program in programs.items():
            block = 64 * program.waves
            kernel, grid = original.kernel(program.kernel.name), (block * program.workgroups, 1, 1)
            launch = Launch(kernel, grid, (block, 1, 1), struct.pack("Q", start))
            both = ((judge or engine, code), (EXACT, original))
            yield seed, *(_answer(*each, device, launch, Schedule(seed), start) for each in both)


def _answer(engine, code, device, launch, schedule, start):
    device.write(start, bytes(_SOURCE) + bytes(range(16, 256)) * 8)
    with closing(engine.open(code, device, EngineOptions())) as session:
        session.dispatch(launch, schedule)
        engine_result = session.result()
    races = {
        (each.space, frozenset(access.offset for access in each.accesses)): each.missing
        for each in engine_result.findings
        if each.kind in ("race", "missing-wait") and each.severity == "error"
    }
    gaps = tuple(gap for gap in engine_result.gaps if gap.kind is not GapKind.NO_ACCESS)
    return Answer(races, gaps, device.read(start, _SOURCE))


def assert_inline_shadow_agrees(generate, seeds):
    """It names only pairs that `exact` does, and passes no race. Gives how many races it found."""
    found = 0
    for seed, ours, exact in answers(find_engine("inline-shadow"), generate, seeds):
        named = ours.races.keys() - exact.races.keys()
        if generate is in_runs:
            # Where a third store replaces one of two equal values, the order decides which of them is named.
            named = (
                set().union(*(sites for _, sites in named)).difference(*(sites for _, sites in exact.races))
            )
        assert not named, seed
        assert ours.races or ours.gaps or not exact.races, seed
        assert all(gap.kind is GapKind.FLAG_ORDER for gap in ours.gaps), seed
        assert ours.memory == exact.memory, seed
        found += bool(ours.races)
    return found


def assert_probes_are_clean(engine, seeds, generate=without_polls):
    """Gives the number of programs with no race, in which `exact` finds none with the probes either."""
    clean = [
        (seed, with_probes)
        for seed, with_probes, exact in answers(engine, generate, seeds, EXACT)
        if not exact.races
    ]
    assert [(seed, each.races, each.gaps) for seed, each in clean if each.races or each.gaps] == []
    return len(clean)


def assert_fast_paths_agree(seeds):
    """With every access of `inline-shadow` on the slow path, the answers are the same."""
    engine = find_engine("inline-shadow")
    fast = [ours for _, ours, _ in answers(engine, in_runs, seeds)]
    with patch.object(fast_path, "applies_to", return_value=False) as asked:
        slow = [ours for _, ours, _ in answers(engine, in_runs, seeds, patcher=patched.__wrapped__)]
    assert asked.called and fast == slow
