"""Names a kernel's registers in probes, and spells a load of what a site accesses."""

from collections.abc import Sequence
from functools import cache

from cdna.isa import File, MemoryAccess, Operand, registers
from cdna.isa.memory import AddressMode, Half
from patcher.probes import Clobber, Hook, Probe, Tuple

_VECTOR_SIZES = {1: "ubyte", 2: "ushort", 4: "dword", 8: "dwordx2", 12: "dwordx3", 16: "dwordx4"}
_LDS_SIZES = {1: "u8", 2: "u16", 4: "b32", 8: "b64", 12: "b96", 16: "b128"}
_LDS_OFFSET_LIMIT = 1 << 16


class Names:
    """The operands of one hook. They are named in order of use, so that like sites have equal probes."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, int], str] = {}
        self.constants: dict[str, int] = {}

    def constant(self, value: int) -> str:
        """How a probe spells a literal, so that sites which differ only in it share the probe."""
        name = f"n{len(self.constants)}"
        self.constants[name] = value & 0xFFFFFFFF
        return f"{{{name}}}"

    def of(self, first: int, count: int = 1) -> str:
        """How a probe spells a run of registers."""
        if registers.SGPR_COUNT <= first < registers.VGPR0:
            return registers.name(first, count)
        return "{" + self._names.setdefault((first, count), f"r{len(self._names)}") + "}"

    def operand(self, operand: Operand | None) -> str:
        if operand is None:
            return "off"
        return self.of(operand.number, operand.dwords) if operand.is_register else str(operand.signed)

    def dwords(self, operand: Operand) -> list[str]:
        """Each register of an operand."""
        whole = self.operand(operand)
        if not whole.startswith("{"):
            return [registers.name(operand.number + index) for index in range(operand.dwords)]
        return [f"{whole[:-1]}[{index}]}}" for index in range(operand.dwords)]

    def copy(self, into: str, register: int) -> str:
        """Copies a register of any file to a VGPR."""
        move = "v_accvgpr_read_b32" if register >= registers.AGPR0 else "v_mov_b32"
        return f"{move} {into}, {self.of(register)}"

    def hook(
        self,
        before: Probe | None,
        after: Probe | None = None,
        *,
        constants: dict[str, int] | None = None,
        guard: Probe | None = None,
    ) -> Hook:
        operands = {name: _operand(*run) for run, name in self._names.items()}
        return Hook(
            before, after, operands=operands, constants=self.constants | (constants or {}), guard=guard
        )


@cache
def _operand(first: int, count: int) -> Operand:
    file, base = File.SGPR, 0
    if first >= registers.VGPR0:
        file, base = (
            (File.AGPR, registers.AGPR0) if first >= registers.AGPR0 else (File.VGPR, registers.VGPR0)
        )
    return Operand("logged", file, first - base, count, mask=registers.span(first, count))


def probe(lines: Sequence[str], clobbers: Clobber, **temporaries: Tuple) -> Probe | None:
    """One probe for each text, with those of the temporaries that the text names; None for no lines."""
    return _with_named("\n".join(lines), clobbers, tuple(temporaries.items())) if lines else None


@cache
def _with_named(text: str, clobbers: Clobber, temporaries: tuple[tuple[str, Tuple], ...]) -> Probe:
    named = tuple(item for item in temporaries if f"{{{item[0]}}}" in text or f"{{{item[0]}[" in text)
    return _interned(text, clobbers, named)


@cache
def _interned(text: str, clobbers: Clobber, temporaries: tuple[tuple[str, Tuple], ...]) -> Probe:
    return Probe(text, dict(temporaries), clobbers)


def only_if(*comparison: str) -> list[str]:
    """Keeps the lanes of `{hit}` that a comparison leaves in `{k}`, and sets SCC if there are any."""
    return [*comparison, "s_and_b64 {hit}, {hit}, {k}"]


def copy_stored(access: MemoryAccess, names: Names, into: str, dword: int, piece: int = 0) -> list[str]:
    """Puts one dword of what a store writes in a VGPR."""
    first = access.pieces[piece].data
    assert first is not None
    shift = [f"v_lshrrev_b32 {into}, 16, {into}"] * (access.half is Half.HIGH)
    return [names.copy(into, first + dword), *shift]


def can_reload(access: MemoryAccess) -> bool:
    """Whether `reload` can spell every piece of an access."""
    if access.mode is AddressMode.DS:
        return all(access.offset + piece.offset < _LDS_OFFSET_LIMIT for piece in access.pieces)
    return access.mode in (
        AddressMode.FLAT,
        AddressMode.GLOBAL,
        AddressMode.BUFFER,
        AddressMode.SCALAR,
        AddressMode.SCALAR_BUFFER,
    )


def reload(access: MemoryAccess, names: Names, into: str, piece: int = 0) -> str:
    """A load of the bytes that one piece of an access touches, past every cache that may be stale."""
    offset = access.offset + access.pieces[piece].offset
    vaddr, base = names.operand(access.vaddr), names.operand(access.saddr or access.srsrc)
    match access.mode:
        case AddressMode.DS:
            return f"ds_read_{_LDS_SIZES[access.width]} {into}, {vaddr} offset:{offset}"
        case AddressMode.FLAT:
            return f"flat_load_{_VECTOR_SIZES[access.width]} {into}, {vaddr} offset:{offset} sc0 sc1"
        case AddressMode.GLOBAL:
            return (
                f"global_load_{_VECTOR_SIZES[access.width]} {into}, {vaddr}, {base} offset:{offset} sc0 sc1"
            )
        case AddressMode.BUFFER:
            enabled = " idxen" * access.idxen + " offen" * access.offen
            where = f"{vaddr}, {base}, {names.operand(access.soffset)}{enabled} offset:{offset}"
            return f"buffer_load_{_VECTOR_SIZES[access.width]} {into}, {where} sc0 sc1"
        case AddressMode.SCALAR | AddressMode.SCALAR_BUFFER:
            family = "s_load" if access.mode is AddressMode.SCALAR else "s_buffer_load"
            size = "dword" if access.width == 4 else f"dwordx{access.width // 4}"
            where = f"{names.operand(access.soffset)} offset:{offset}" if access.soffset else str(offset)
            return f"{family}_{size} {into}, {base}, {where} glc"
    raise ValueError(f"No load has the addressing {access.mode.value}.")
