"""Matrix instructions: MFMA, with and without block scales, and the sparse SMFMAC.

They ignore EXEC and MODE. A and B are first unpacked to f32, one line for each step along the depth; a tile
of the result then stays in the host's registers while a loop of FMAs runs over those lines.
"""

import math
from functools import partial
from typing import Any

from cdna import native
from cdna.emulator import state
from cdna.emulator.alu import bits, formats
from cdna.emulator.alu.form import OperandForm, Procedure
from cdna.emulator.alu.matrix_layout import MatrixShape, shapes
from cdna.emulator.alu.narrow import element_at
from cdna.emulator.alu.operands import Denormals, Operands
from cdna.emulator.state import LANES, Op, Wave
from cdna.native import Ptr, Vector, f32, fma, i32, inline, select, u32, unrolled, vector

_SCALE_BLOCK = 32
_NAN_SCALE = 1024  # stands for the scale 255, so that a sum with it can be told from any other


def _width_of(element: str) -> int:
    return {"i8": 8, "xf32": 32}.get(element) or formats.named(element).bits


def _decode(code: Vector, element: str, form: OperandForm) -> Vector:
    if element == "i8":  # sums of their products stay below 2 ** 24, so f32 holds them exactly
        return f32(bits.field(code, 0, 8, extend_sign=True))
    if element == "xf32":  # an f32 cut to 10 bits of mantissa
        return formats.from_bits(code & 0xFFFFE000)
    return formats.decode(code, formats.named(element, form.fnuz))


def _store_lines(lines: Ptr[Any], shape: MatrixShape, run: int, position: u32, values: Vector) -> None:
    """Files the element that each lane holds at `position` under its step along the depth."""
    first = position // run * run * shape.groups + position % run
    for group in range(shape.groups):
        part = values[group * shape.width : (group + 1) * shape.width]
        native.store(lines + (first + group * run) * shape.width, part)


@inline
def _unpack(shape: MatrixShape, source: int, wave: Wave, op: Op, form: OperandForm) -> Ptr[f32]:
    """A (source 0) or B as `lines[step * shape.width + block * shape.size + row or column]`."""
    element = shape.elements(form)[source]
    depth = shape.depth // 2 if shape.sparse and source == 0 else shape.depth
    lanes = shape.lanes_of_b(form) if source else shape.lanes_of_a(form)
    width = _width_of(element)
    lines: Ptr[f32] = native.local(f32, depth * shape.width)
    for position in range(u32(depth // shape.groups)):
        if form.is_vector(source):
            code = native.shuffle(element_at(wave.rows + op.sources[source], position, width), lanes)
        else:
            code = native.splat(state.scalar32(wave, op, source) >> position * width, LANES)
        _store_lines(lines, shape, shape.run_length(depth, width), position, _decode(code, element, form))
    return lines


@inline
def _sparse_steps(shape: MatrixShape, wave: Wave, op: Op, form: OperandForm) -> Ptr[u32]:
    """For each element of A, laid out like it, the line of B that it meets."""
    held = shape.depth // 2 // shape.groups
    index_set = 0 if form.modifier("cbsz") & 3 else form.modifier("abid") % (16 // held)
    indices = wave.rows[op.sources[2]] >> 2 * held * index_set
    first = native.iota(u32, LANES) // shape.size * held
    steps: Ptr[u32] = native.local(u32, shape.depth // 2 * shape.width)
    for position in range(u32(held)):
        step = (first + position) // 2 * 4 + (indices >> 2 * position & 3)
        _store_lines(steps, shape, held, position, step)
    return steps


def _scale_exponents(operand: int, wave: Wave, op: Op, form: OperandForm) -> Ptr[i32]:
    """The E8M0 scales of A or B, as `exponents[block * shape.size + row or column]`."""
    source = 3 + operand
    if form.is_vector(source):
        byte = (op.fields[0] >> operand & 1) + 2 * (op.fields[1] >> operand & 1)
        scales = wave.rows[op.sources[source]] >> 8 * byte & 0xFF
    else:  # a constant counts as an f32, of which only the exponent is used
        scales = native.splat(state.scalar32(wave, op, source) >> 23 & 0xFF, LANES)
    exponents: Ptr[i32] = native.local(i32, LANES)
    native.store(exponents, select(scales == 0xFF, _NAN_SCALE, scales))
    return exponents


def _add_scaled(total: Vector, part: Vector, exponents: Vector) -> Vector:
    """Adds part * 2 ** (exponents - 254), in two factors since that may lie outside the range of f32."""
    exponent = bits.clip(exponents - 254, -252, 254)
    first = formats.power_of_two(exponent >> 1, formats.F32)
    second = formats.power_of_two(exponent - (exponent >> 1), formats.F32)
    return fma(part * first, select(exponents >= _NAN_SCALE, math.nan, second), total)


class _Tiles:
    """The product of a 16- or 32-wide shape. A tile is some rows of D, each a vector of `columns` lanes."""

    def __init__(self, shape: MatrixShape, wave: Wave, op: Op, form: OperandForm) -> None:
        self.shape, self.wave, self.op, self.form = shape, wave, op, form
        # Half of the host's vector registers hold sums, which hides the latency of FMA.
        wide_host = native.vector_bits() >= 512
        self.columns = shape.size if wide_host else 16
        self.rows = 256 // self.columns if wide_host else 4
        self.a, self.b = (_unpack(shape, source, wave, op, form) for source in (0, 1))
        if shape.sparse:
            self.steps = _sparse_steps(shape, wave, op, form)
        if shape.scaled:
            self.a_scales, self.b_scales = (_scale_exponents(operand, wave, op, form) for operand in (0, 1))

    def place(self, register: int, row: u32, offset: int, column: u32) -> Ptr[u32]:
        """Where row `row + offset` of C or D lies. `row` counts through all blocks, and is a multiple of 4.

        Four rows lie in four registers; the next four take the next lanes, and then the next registers.
        """
        quad, side_by_side = row // 4 + offset // 4, LANES // self.shape.size
        start: Ptr[u32] = native.pointer(
            u32, self.wave.rows + (register + quad // side_by_side * 4 + offset % 4)
        )
        return start + (quad % side_by_side * self.shape.size + column)

    def addends(self, row: u32, column: u32) -> tuple[Vector, ...]:
        if not self.form.is_vector(2):
            return (native.splat(state.scalar32(self.wave, self.op, 2), self.columns),) * self.rows
        register = self.op.vdst if self.shape.sparse else self.op.sources[2]
        places = [self.place(register, row, offset, column) for offset in range(self.rows)]
        return tuple(native.load(vector(u32, self.columns), place) for place in places)

    def zeros(self) -> tuple[Vector, ...]:
        return (native.splat(f32(0), self.columns),) * self.rows

    def add_step(self, sums: tuple[Vector, ...], step: int, row: int, column: int) -> tuple[Vector, ...]:
        width = self.shape.width
        results = []
        for offset, total in enumerate(sums):
            place = step * width + row + offset
            line = self.steps[place] if self.shape.sparse else step
            of_b = native.load(vector(f32, self.columns), self.b + line * width + column)
            results.append(fma(self.a[place], of_b, total))
        return tuple(results)

    def add_block(
        self, sums: tuple[Vector, ...], parts: tuple[Vector, ...], block: int, row: int, column: int
    ) -> tuple[Vector, ...]:
        start = block * self.shape.size
        of_b = native.load(vector(i32, self.columns), self.b_scales + start + column)
        return tuple(
            _add_scaled(sums[offset], parts[offset], of_b + self.a_scales[start + row + offset])
            for offset in range(self.rows)
        )


@inline
def _sum_products(tiles: _Tiles, sums: Any, steps: tuple[int, int], row: int, column: int) -> Any:
    for step in range(steps[0], steps[1], min(2, tiles.shape.depth)):
        for ahead in unrolled(min(2, tiles.shape.depth)):
            sums = tiles.add_step(sums, step + ahead, row, column)
    return sums


@inline
def _tile(tiles: _Tiles, row: int, column: int) -> tuple[Vector, ...]:
    """The bits of one tile of D."""
    shape, addends = tiles.shape, tiles.addends(row, column)
    column += row // shape.size * shape.size  # in the lines of B, blocks lie side by side
    steps = 0, shape.depth // 2 if shape.sparse else shape.depth
    if shape.a == "i8":
        sums = _sum_products(tiles, tiles.zeros(), steps, row, column)
        return tuple(addend + u32(i32(total)) for addend, total in zip(addends, sums, strict=True))
    sums = tuple(map(formats.from_bits, addends))
    if shape.scaled:
        for block in range(shape.depth // _SCALE_BLOCK):
            steps = block * _SCALE_BLOCK, (block + 1) * _SCALE_BLOCK
            sums = tiles.add_block(
                sums, _sum_products(tiles, tiles.zeros(), steps, row, column), block, row, column
            )
    else:
        sums = _sum_products(tiles, sums, steps, row, column)
    return tuple(map(formats.to_bits, sums))


@inline
def _multiply_in_tiles(shape: MatrixShape, wave: Wave, op: Op, form: OperandForm) -> None:
    tiles = _Tiles(shape, wave, op, form)
    for row in range(0, shape.width, tiles.rows):
        for column in range(0, shape.size, tiles.columns):
            for offset, result in enumerate(_tile(tiles, row, column)):
                native.store(tiles.place(op.vdst, row, offset, column), result)


@inline
def _multiply_small_blocks(shape: MatrixShape, wave: Wave, op: Op, form: OperandForm) -> None:
    """Sixteen 4 by 4 products. Register i of D holds row i of them all."""
    a, b = _unpack(shape, 0, wave, op, form), _unpack(shape, 1, wave, op, form)
    addends = (
        Operands(wave, op, form).source(2, "u32x4")
        if form.is_vector(2)
        else [state.scalar32(wave, op, 2)] * 4
    )
    for row, addend in enumerate(addends):
        total = f32(0) if shape.a == "i8" else formats.from_bits(addend)
        for step in unrolled(shape.depth):
            of_a, of_b = (native.load(vector(f32, LANES), lines + step * LANES) for lines in (a, b))
            total = fma(native.shuffle(of_a, [lane & ~3 | row for lane in range(LANES)]), of_b, total)
        wave.rows[op.vdst + row] = addend + u32(i32(total)) if shape.a == "i8" else formats.to_bits(total)


def _multiply_doubles(shape: MatrixShape, wave: Wave, op: Op, form: OperandForm) -> None:
    """Register pair r of D holds rows 4 r to 4 r + 3, sixteen lanes each. blgp negates A, B and C."""
    operands = Operands(wave, op, form._replace(neg=form.modifier("blgp")), Denormals.KEEP)
    a, b = (native.splat(operands.source(source, "f64"), LANES) for source in (0, 1))
    pairs = shape.size // 4
    addends = operands.source(2, f"f64x{pairs}") if form.is_vector(2) else [operands.source(2, "f64")] * pairs
    for pair, total in enumerate(addends):
        for step in range(shape.depth):
            rows = [lane % 16 // shape.size * shape.size + 4 * pair + lane // 16 for lane in range(LANES)]
            of_a = native.shuffle(a, [16 * step + row for row in rows])
            total = fma(of_a, native.shuffle(b, [16 * step + lane % 16 for lane in range(LANES)]), total)
        words = native.bitcast(total, u32)
        wave.rows[op.vdst + 2 * pair], wave.rows[op.vdst + 2 * pair + 1] = words[0::2], words[1::2]


def _semantics(shape: MatrixShape) -> Procedure:
    if shape.a == "f64":
        return Procedure(partial(_multiply_doubles, shape))
    if shape.size == 4:
        return Procedure(partial(_multiply_small_blocks, shape))
    return Procedure(
        partial(_multiply_in_tiles, shape), fields=("op_sel", "op_sel_hi") if shape.scaled else ()
    )


SEMANTICS: dict[str, Procedure] = {shape.mnemonic: _semantics(shape) for shape in shapes()}
