"""Writes straight-line code, and waits for each load just before its register is next used."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from fuzz.kernels.shape import FIRST_FREE_VGPR, INDEX, INPUT, ITEM_BYTES, OUTPUT, KernelShape

RESULTS = 2304  # where the stores of statements go; the registers go below, at the end

_LONGEST_WAIT = {"vmcnt": 62, "lgkmcnt": 14}
_SAFE_LANES = 32  # that even a partial wave has


class Statements:
    def __init__(self, shape: KernelShape, random: Random) -> None:
        self.shape, self.random = shape, random
        self.lines: list[str] = []
        self.features: set[str] = set()
        # What each access on a counter will fill, oldest first; "" for a store.
        self.queues: dict[str, list[str]] = {"vmcnt": [], "lgkmcnt": []}
        self.unordered: set[str] = set()
        self.frozen: set[str] = set()  # in flight since before the enclosing construct
        self._scalars, self._vectors = shape.scalars, shape.vectors

    def emit(self, *lines: str) -> None:
        self.lines += lines

    def in_flight(self) -> set[str]:
        queued = {register for queue in self.queues.values() for register in queue if register}
        return self.frozen | self.unordered | queued

    def drain(self) -> None:
        if self.in_flight() - self.frozen:
            self.settle()

    def _ready(self, pool: Sequence[str]) -> str:
        register = self.random.choice([each for each in pool if each not in self.frozen])
        if register in self.unordered:
            self.emit("s_waitcnt lgkmcnt(0)")
            self.queues["lgkmcnt"], self.unordered = [], set()
        for counter, queue in self.queues.items():
            if register in queue:
                del queue[: queue.index(register) + 1]
                self.emit(f"s_waitcnt {counter}({min(len(queue), _LONGEST_WAIT[counter])})")
        return register

    def scalar(self) -> str:
        return self._ready(self._scalars)

    def vector(self) -> str:
        # Favouring a few makes values flow from one statement to the next.
        return self._ready(self._vectors[:12] if self.random.random() < 0.6 else self._vectors)

    def _offset(self, lowest: int = 0) -> str:
        return f"offset:{self.random.randrange(lowest, ITEM_BYTES, 4)}"

    def _may_load(self) -> bool:
        """Some registers must stay usable, however deep the nesting."""
        return len(self.in_flight()) < 8

    def arithmetic(self) -> None:
        scalar, vector, choice = self.scalar, self.vector, self.random.choice
        match self.random.randrange(12):
            case 0 | 1:
                self.emit(
                    f"{choice(('v_add_u32', 'v_xor_b32', 'v_sub_u32'))} {vector()}, {vector()}, {vector()}"
                )
            case 2:
                self.emit(f"v_xad_u32 {vector()}, {scalar()}, {vector()}, v0")
            case 3:
                self.emit(
                    f"{choice(('s_add_u32', 's_addc_u32', 's_xor_b32'))} {scalar()}, {scalar()}, {scalar()}"
                )
            case 4:
                self.emit(f"s_cmp_lt_u32 {scalar()}, {scalar()}")
            case 5:
                self.emit(f"s_cselect_b32 {scalar()}, {scalar()}, {scalar()}")
            case 6:
                self.emit(f"v_cmp_lt_u32 vcc, {vector()}, {vector()}")
            case 7:
                self.emit(f"v_cndmask_b32 {vector()}, {vector()}, {vector()}, vcc")
            case 8:
                self.emit(f"s_add_u32 m0, m0, {scalar()}")
            case 9:
                self.emit(f"v_readlane_b32 {scalar()}, {vector()}, {self.random.randrange(_SAFE_LANES)}")
            case 10:
                self.emit(f"v_writelane_b32 {vector()}, {scalar()}, {self.random.randrange(_SAFE_LANES)}")
            case _ if self.shape.agprs:
                accumulator = self._ready(self.shape.accumulators)
                self.emit(f"v_accvgpr_read_b32 {vector()}, {accumulator}")
                self.emit(f"v_accvgpr_write_b32 {accumulator}, {vector()}")
            case _:
                self.emit(f"v_mov_b32_dpp {vector()}, {vector()} row_shr:1")

    def store(self) -> None:
        operation = self.random.choice(("global_store_dword", "global_atomic_add"))
        self.emit(f"{operation} v0, {self.vector()}, {OUTPUT} {self._offset(RESULTS)}")

    def access(self) -> None:
        kind = self.random.randrange(7) if self._may_load() else 0
        if kind == 0:
            self.store()
            self.queues["vmcnt"].append("")
        elif kind == 1:
            self.emit(f"ds_write_b32 v1, {self.vector()}")
            self.queues["lgkmcnt"].append("")
        elif kind == 2:
            register = self.vector()
            self.emit(f"ds_read_b32 {register}, v1")
            self.queues["lgkmcnt"].append(register)
        elif kind == 3:
            register = self.scalar()
            self.emit(f"s_load_dword {register}, {INPUT}, {self.random.randrange(0, ITEM_BYTES, 4)}")
            self.unordered.add(register)
        elif kind == 4 and self.shape.frame:
            self._frame_access()
        else:
            register = (
                self._ready(self.shape.accumulators) if kind == 5 and self.shape.agprs else self.vector()
            )
            self.emit(f"global_load_dword {register}, v0, {INPUT} {self._offset()}")
            self.queues["vmcnt"].append(register)

    def _frame_access(self) -> None:
        slot, register = self.random.choice(self.shape.slots), self.vector()
        self.features.add("large frame" if slot >= ITEM_BYTES else "frame")
        self.claim(INDEX)
        self.emit(f"s_movk_i32 s{INDEX}, {slot}")
        loads = self.random.random() < 0.5
        operation = f"scratch_load_dword {register}, off" if loads else f"scratch_store_dword off, {register}"
        self.emit(f"{operation}, s{INDEX}")
        self.queues["vmcnt"].append(register if loads else "")

    def claim(self, first: int, count: int = 1) -> None:
        """Folds fixed SGPRs into the data before they are overwritten, which keeps them live until then."""
        for index in range(first, first + count):
            register = self.scalar()
            self.emit(f"s_mul_i32 s{index}, s{index}, 3", f"s_xor_b32 {register}, {register}, s{index}")

    def settle(self) -> None:
        """Waits for everything, for code that may use any register."""
        self.emit("s_waitcnt vmcnt(0) lgkmcnt(0)")
        self.queues, self.unordered = {"vmcnt": [], "lgkmcnt": []}, set()

    def skipped(self) -> None:
        """What is skipped is not counted, so these stores go into no queue."""
        self.features.add("vskip")
        self.emit(f"s_setvskip {self.scalar()}, {self.random.randrange(32)}")
        for _ in range(self.random.randint(1, 4)):
            self.random.choice((self.arithmetic, self.store))()
        self.emit("s_setvskip 0, 0")

    def indexed(self) -> None:
        self.features.add("indexing")
        self.settle()
        self.claim(INDEX)
        first, second = (f"v{self.random.randrange(FIRST_FREE_VGPR, self.shape.vgprs - 3)}" for _ in range(2))
        self.emit(f"s_and_b32 s{INDEX}, {self.scalar()}, 3")
        self.emit(f"s_set_gpr_idx_on s{INDEX}, gpr_idx({self.random.choice(('SRC0', 'DST', 'SRC0,DST'))})")
        self.store()
        self.emit(f"v_mov_b32 {first}, {second}", "s_set_gpr_idx_off")

    def matrix(self) -> None:
        """A store comes between an MFMA and the wait states that its result needs."""
        if self.shape.block % 64:
            return
        self.features.add("mfma")
        self.settle()
        result = "a[0:3]" if self.shape.agprs else f"v[{FIRST_FREE_VGPR}:{FIRST_FREE_VGPR + 3}]"
        self.emit(f"v_mfma_i32_4x4x4_16b_i8 {result}, {self.vector()}, {self.vector()}, {result}")
        self.emit(f"global_store_dword v0, v1, {OUTPUT} {self._offset(RESULTS)}", "s_nop 7")
