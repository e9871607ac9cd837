"""Writes the control flow of a generated kernel, its functions, and its first and last instructions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random

from cdna.asmkernel import AsmKernel
from fuzz.kernels.shape import (
    COUNTER,
    DEEPEST,
    DEPTH,
    INDEX,
    ITEM_BYTES,
    LINK,
    OUTPUT,
    POINTER,
    SAVED_EXEC,
    STACK,
    KernelShape,
)
from fuzz.kernels.statements import Statements

_STACK_BYTES = 256
_BULK = 1200
_LANES = 32


def _pair(first: int) -> str:
    return f"s[{first}:{first + 1}]"


class KernelWriter(Statements):
    def __init__(self, name: str, shape: KernelShape, random: Random) -> None:
        super().__init__(shape, random)
        self._name = name
        self._numbers = count()
        self._level = 0
        self._data: list[str] = []
        self._leaves = [f"{name}_left", f"{name}_right"]

    def kernel(self, statements: int) -> AsmKernel:
        shape = self.shape
        self._prologue()
        for _ in range(statements):
            self._statement()
        if shape.bulky:
            self._loop(self._bulk)
        self._epilogue()
        body, self.lines = self.lines, []
        self._functions()
        directives = {"system_vgpr_workitem_id": 0, "uses_dynamic_stack": int(shape.recursive)}
        directives |= {"system_sgpr_workgroup_id_y": 0, "system_sgpr_workgroup_id_z": 0}
        if shape.preloads:
            directives["user_sgpr_kernarg_preload_length"] = 4
        return AsmKernel(
            "\n".join(body),
            name=self._name,
            args=("ptr", "ptr"),
            vgprs=shape.vgprs,
            agprs=shape.agprs,
            sgprs=shape.sgprs,
            lds=4 * shape.block,
            scratch=shape.frame + _STACK_BYTES * shape.recursive,
            max_block=shape.max_block,
            directives=directives,
            after="\n".join(self.lines + self._data),
        )

    def _label(self) -> str:
        return f".L{self._name}_{next(self._numbers)}"

    def _prologue(self) -> None:
        shape, constant = self.shape, partial(self.random.getrandbits, 32)
        start = self._label()
        if shape.preloads:
            self.features.add("preload")
            self.emit("s_load_dwordx2 s[2:3], s[0:1], 0", "s_load_dwordx2 s[4:5], s[0:1], 8")
            self.emit("s_waitcnt lgkmcnt(0)", f"s_branch {start}", ".p2align 8", f"{start}:")
            self.emit("s_mov_b64 s[0:1], s[2:3]", "s_mov_b64 s[2:3], s[4:5]")
        else:
            self.emit("s_mov_b32 s6, s2", "s_load_dwordx4 s[0:3], s[0:1], 0", "s_waitcnt lgkmcnt(0)")
        self.emit("v_lshlrev_b32 v1, 2, v0", f"s_mul_i32 s6, s6, {shape.block}", "v_add_u32 v3, s6, v0")
        self.emit(f"v_mul_u32_u24 v0, {ITEM_BYTES}, v3", "v_mov_b32 v2, 0", "ds_write_b32 v1, v3")
        self.emit("v_add_u32 v3, 77, v3", f"s_mov_b32 m0, {constant()}", "v_cmp_lt_u32 vcc, 99, v3")
        self.emit(*(f"v_mul_u32_u24 {register}, {constant() >> 8}, v3" for register in shape.vectors))
        self.emit(*(f"v_accvgpr_write_b32 {each}, {self.vector()}" for each in shape.accumulators))
        for slot in shape.slots:
            self.emit(f"s_movk_i32 s{INDEX}, {slot}", f"scratch_store_dword off, {self.vector()}, s{INDEX}")
        self.emit(*(f"s_mov_b32 s{index}, {constant()}" for index in self._written_out()))
        if shape.recursive:
            self.emit(f"s_movk_i32 s{STACK}, {shape.frame}")
        self.emit(f"s_cmp_lt_u32 {self.scalar()}, {self.scalar()}")

    def _written_out(self) -> list[int]:
        """Every SGPR but the buffers' addresses and the stack pointer, which patching may move."""
        return [
            index for index in range(POINTER, self.shape.sgprs) if index != STACK or not self.shape.recursive
        ]

    def _epilogue(self) -> None:
        shape = self.shape
        self.settle()
        quads = [f"v[{first}:{first + 3}]" for first in range(0, shape.vgprs, 4)]
        quads += [f"a[{first}:{first + 3}]" for first in range(0, shape.agprs, 4)]
        for place, quad in enumerate(quads):
            self.emit(f"global_store_dwordx4 v0, {quad}, {OUTPUT} offset:{16 * place}")
        scalars = [*(f"s{index}" for index in self._written_out()), "vcc_lo", "vcc_hi", "m0"]
        self.emit("s_nop 1")
        for place, register in enumerate(scalars):
            self.emit(f"v_writelane_b32 v{4 + place // _LANES}, {register}, {place % _LANES}")
        self.emit(f"s_cselect_b32 s{INDEX}, 1, 0", f"v_mov_b32 v8, s{INDEX}", "ds_read_b32 v9, v1")
        for place, slot in enumerate(shape.slots):
            self.emit(f"s_movk_i32 s{INDEX}, {slot}", f"scratch_load_dword v{12 + place}, off, s{INDEX}")
        self.settle()
        for place, first in enumerate((4, 8, 12), len(quads)):
            self.emit(f"global_store_dwordx4 v0, v[{first}:{first + 3}], {OUTPUT} offset:{16 * place}")

    def _statement(self) -> None:
        choices: dict[Callable[[], None], float] = {self.arithmetic: 10, self.access: 9}
        choices |= {self.skipped: 0.5, self.indexed: 0.3, self.matrix: 0.3}
        if self._level < DEEPEST:
            choices |= {self._divergent: 1, self._loop: 0.6, self._irreducible: 0.2, self._far: 0.3}
            choices |= {self._table: 0.4, self._call: 0.5, self._recursion: 0.5 * self.shape.recursive}
        self.random.choices(list(choices), list(choices.values()))[0]()

    def _nested(self, fill: Callable[[], None] | None = None) -> None:
        """Code that may not run. Loads from before it stay in flight, and its own do not outlast it."""
        queues, unordered, frozen = self.queues, self.unordered, self.frozen
        self.frozen = self.in_flight()
        if self.frozen:
            self.features.add("loads in flight")
        self.queues, self.unordered = {"vmcnt": [], "lgkmcnt": []}, set()
        self._level += 1
        for _ in range(1 if fill else self.random.randint(1, 5)):
            (fill or self._statement)()
        self.drain()
        self._level -= 1
        self.queues, self.unordered, self.frozen = queues, unordered, frozen

    def _divergent(self) -> None:
        first, end = SAVED_EXEC + 2 * self._level, self._label()
        empty = self.random.random() < 0.25
        self.features.add("exec zero" if empty else "divergence")
        self.claim(first, 2)
        self.emit("s_mov_b64 vcc, 0" if empty else f"v_cmp_lt_u32 vcc, {self.vector()}, {self.vector()}")
        self.emit(f"s_and_saveexec_b64 {_pair(first)}, vcc")
        if not empty and self.random.random() < 0.5:
            self.emit(f"s_cbranch_execz {end}")
        self._nested()
        self.emit(f"{end}:")
        if self.random.random() < 0.4:
            self.emit(f"s_andn2_b64 exec, {_pair(first)}, exec")
            self._nested()
        self.emit(f"s_or_b64 exec, exec, {_pair(first)}")

    def _loop(self, fill: Callable[[], None] | None = None, second_entry: str | None = None) -> None:
        self.features.add("loop")
        counter, top = COUNTER + self._level, self._label()
        self.claim(counter)
        self.emit(f"s_mov_b32 s{counter}, {self.random.randint(2, 3)}")
        if second_entry:
            self.emit(f"s_cbranch_vccz {second_entry}")
        self.emit(f"{top}:")
        self._nested(fill)
        if second_entry:
            self.emit(f"{second_entry}:")
            self._nested()
        self.emit(
            f"s_sub_u32 s{counter}, s{counter}, 1", f"s_cmp_lg_u32 s{counter}, 0", f"s_cbranch_scc1 {top}"
        )

    def _irreducible(self) -> None:
        self.features.add("irreducible loop")
        self._loop(second_entry=self._label())

    def _bulk(self) -> None:
        self.features.add("bulk")
        for _ in range(_BULK):
            self.store()

    def _address(self, label: str, pair: int = POINTER) -> None:
        self.emit(f"s_getpc_b64 {_pair(pair)}", f"s_add_u32 s{pair}, s{pair}, {label}@rel32@lo+4")
        self.emit(f"s_addc_u32 s{pair + 1}, s{pair + 1}, {label}@rel32@hi+12")

    def _transfer(self, instruction: str) -> None:
        """With SCC set anew, so that it is live across the transfer and tells nothing of the load address."""
        self.emit(f"s_cmp_lt_u32 {self.scalar()}, {self.scalar()}", instruction)

    def _forget_pointer(self) -> None:
        self.emit(f"s_mov_b64 {_pair(POINTER)}, 0")

    def _far(self) -> None:
        self.features.add("long branch")
        end = self._label()
        self.claim(POINTER, 2)
        self._address(end)
        self._transfer(f"s_setpc_b64 {_pair(POINTER)}")
        self.emit(".long 0xffffffff, 0xffffffff", f"{end}:")
        self._forget_pointer()

    def _table(self) -> None:
        form = self.random.choice(("branches", "offsets", "pointers"))
        self.features.add(f"table of {form}")
        table, end, cases = self._label(), self._label(), [self._label() for _ in range(4)]
        pointer, index = _pair(POINTER), f"s{INDEX}"
        self.claim(POINTER, 3)
        self.emit(f"s_and_b32 {index}, {self.scalar()}, 3")
        self.emit(f"s_lshl_b32 {index}, {index}, {3 if form == 'pointers' else 2}")
        self._address(table)
        if form == "pointers":
            self.emit(f"s_load_dwordx2 {pointer}, {pointer}, {index}", "s_waitcnt lgkmcnt(0)")
            self._data += ['.section .data.rel.ro,"aw"', ".p2align 3", f"{table}: .quad {', '.join(cases)}"]
        else:
            if form == "offsets":
                self.emit(f"s_load_dword {index}, {pointer}, {index}", "s_waitcnt lgkmcnt(0)")
            self.emit(
                f"s_add_u32 s{POINTER}, s{POINTER}, {index}", f"s_addc_u32 s{POINTER + 1}, s{POINTER + 1}, 0"
            )
        self._transfer(f"s_setpc_b64 {pointer}")
        if form != "pointers":
            entries = (
                f"s_branch {each}" if form == "branches" else f".long {each} - {table}" for each in cases
            )
            self.emit(f"{table}:", *entries)
        for case in cases:
            self.emit(f"{case}:")
            self._forget_pointer()
            self._nested()
            self.emit(f"s_branch {end}")
        self.emit(f"{end}:")

    def _call(self, function: str | None = None) -> None:
        form = self.random.choice(("direct", "computed", "computed" if function else "chosen"))
        self.features.add(f"{form} call")
        self.settle()
        self.claim(POINTER, 2)
        self.claim(LINK, 2)
        function = function or self.random.choice(self._leaves)
        if form == "direct":
            self.emit(f"s_call_b64 {_pair(LINK)}, {function}")
        else:
            self._address(function)
            if form == "chosen":
                self._address(self._leaves[function == self._leaves[0]], LINK)
                self.emit(f"s_bitcmp1_b32 {self.scalar()}, 3")
                self.emit(f"s_cselect_b64 {_pair(POINTER)}, {_pair(POINTER)}, {_pair(LINK)}")
            self._transfer(f"s_swappc_b64 {_pair(LINK)}, {_pair(POINTER)}")
        self._forget_pointer()
        self.emit(f"s_mov_b64 {_pair(LINK)}, 1")

    def _recursion(self) -> None:
        self.features.add("recursion")
        self.claim(DEPTH)
        self.emit(f"s_mov_b32 s{DEPTH}, {self.random.randint(1, 5)}")
        self._call(f"{self._name}_recursive")

    def _functions(self) -> None:
        self._level = DEEPEST
        for name in self._leaves:
            self._function(name, self._nested)
        if self.shape.recursive:
            self._function(f"{self._name}_recursive", self._recursive)

    def _function(self, name: str, fill: Callable[[], None]) -> None:
        self.emit(f".type {name},@function", f"{name}:")
        fill()
        self.emit(f"s_setpc_b64 {_pair(LINK)}", f".size {name}, . - {name}")

    def _recursive(self) -> None:
        """Keeps its return address as LLVM does, in lanes of a register that it saves whole on the stack."""
        end, saved, kept = self._label(), _pair(POINTER), self.vector()
        self.emit(f"s_or_saveexec_b64 {saved}, -1", f"scratch_store_dword off, v2, s{STACK}")
        self.emit(f"s_mov_b64 exec, {saved}", f"scratch_store_dword off, {kept}, s{STACK} offset:4")
        self.emit(f"v_writelane_b32 v2, s{LINK}, 0", f"v_writelane_b32 v2, s{LINK + 1}, 1")
        self.emit(f"s_add_i32 s{STACK}, s{STACK}, 16", f"s_cmp_eq_u32 s{DEPTH}, 1")
        self._nested()
        self.emit(f"s_sub_u32 s{DEPTH}, s{DEPTH}, 1", f"s_cmp_eq_u32 s{DEPTH}, 0", f"s_cbranch_scc1 {end}")
        self.emit(f"s_call_b64 {_pair(LINK)}, {self._name}_recursive", f"{end}:")
        self._nested()
        self.emit(f"s_add_i32 s{STACK}, s{STACK}, -16", f"scratch_load_dword {kept}, off, s{STACK} offset:4")
        self.emit(f"v_readlane_b32 s{LINK}, v2, 0", f"v_readlane_b32 s{LINK + 1}, v2, 1")
        self.emit(f"s_or_saveexec_b64 {saved}, -1", f"scratch_load_dword v2, off, s{STACK}")
        self.emit(f"s_mov_b64 exec, {saved}")
        self.settle()
