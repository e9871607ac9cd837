"""Immediates that LLVM writes by name: hwreg, sendmsg, gpr_idx, swizzle and buffer formats.

Each has a function to text and one back, which raises ValueError for what it cannot read.
"""

import re

from cdna.isa.waitcnt import Wait

_HARDWARE_REGISTERS = {
    **dict(enumerate(("MODE", "STATUS", "TRAPSTS", "HW_ID", "GPR_ALLOC", "LDS_ALLOC", "IB_STS"), start=1)),
    **dict(enumerate(("SH_MEM_BASES", "TBA_LO", "TBA_HI", "TMA_LO", "TMA_HI", "XCC_ID"), start=15)),
    **{21 + n: f"SQ_PERF_SNAPSHOT_{name}" for n, name in enumerate(("DATA", "DATA1", "PC_LO", "PC_HI"))},
}
_GS_OPERATIONS = {0: "GS_OP_NOP", 1: "GS_OP_CUT", 2: "GS_OP_EMIT", 3: "GS_OP_EMIT_CUT"}
_SYSTEM_OPERATIONS = {1: "SYSMSG_OP_ECC_ERR_INTERRUPT", 2: "SYSMSG_OP_REG_RD", 4: "SYSMSG_OP_TTRACE_PC"}
_PLAIN_MESSAGES = {1: "INTERRUPT", 4: "SAVEWAVE", 5: "STALL_WAVE_GEN", 6: "HALT_WAVES", 7: "ORDERED_PS_DONE"}
_PLAIN_MESSAGES |= {8: "EARLY_PRIM_DEALLOC", 9: "GS_ALLOC_REQ", 10: "GET_DOORBELL"}
_MESSAGES = {
    **{number: f"MSG_{name}" for number, name in _PLAIN_MESSAGES.items()},
    **{15 | operation << 4: f"MSG_SYSMSG, {name}" for operation, name in _SYSTEM_OPERATIONS.items()},
    3: "MSG_GS_DONE, GS_OP_NOP",
    **{
        number | operation << 4 | stream << 8: f"{message}, {_GS_OPERATIONS[operation]}, {stream}"
        for number, message in ((2, "MSG_GS"), (3, "MSG_GS_DONE"))
        for operation in (1, 2, 3)
        for stream in range(4)
    },
}
_INDEXED = ("SRC0", "SRC1", "SRC2", "DST")
_DATA_FORMATS = "INVALID 8 16 8_8 32 16_16 10_11_11 11_11_10 10_10_10_2 2_10_10_10 8_8_8_8 32_32 16_16_16_16"
_DATA = [f"BUF_DATA_FORMAT_{name}" for name in f"{_DATA_FORMATS} 32_32_32 32_32_32_32 RESERVED_15".split()]
_NUMBER_FORMATS = ("UNORM", "SNORM", "USCALED", "SSCALED", "UINT", "SINT", "RESERVED_6", "FLOAT")
_NUMBER = [f"BUF_NUM_FORMAT_{name}" for name in _NUMBER_FORMATS]
FORMAT_DEFAULT = 1


def integer(text: str) -> int:
    return int(text, 0)


def _arguments(text: str) -> list[str]:
    inside = text[text.index("(") + 1 : text.rindex(")")]
    return [part.strip() for part in inside.split(",") if part.strip()]


def _bounded(value: int, low: int, high: int) -> int:
    if not low <= value <= high:
        raise ValueError(value)
    return value


def hwreg_text(bits: int) -> str:
    number, offset, width = bits & 63, bits >> 6 & 31, (bits >> 11) + 1
    name = f"HW_REG_{_HARDWARE_REGISTERS[number]}" if number in _HARDWARE_REGISTERS else str(number)
    return f"hwreg({name})" if (offset, width) == (0, 32) else f"hwreg({name}, {offset}, {width})"


def _hwreg_value(text: str) -> int:
    name, *rest = _arguments(text)
    numbers = {f"HW_REG_{known}": number for number, known in _HARDWARE_REGISTERS.items()}
    offset, width = map(integer, rest) if rest else (0, 32)
    number = numbers[name] if name in numbers else _bounded(integer(name), 0, 63)
    return number | _bounded(offset, 0, 31) << 6 | _bounded(width, 1, 32) - 1 << 11


def sendmsg_text(bits: int) -> str:
    if bits & 0x37F in _MESSAGES:
        return f"sendmsg({_MESSAGES[bits & 0x37F]})"
    return str(bits) if bits & ~0x37F else f"sendmsg({bits & 15}, {bits >> 4 & 7}, {bits >> 8})"


def _sendmsg_value(text: str) -> int:
    parts = _arguments(text)
    for bits, name in _MESSAGES.items():
        if name in (", ".join(parts), ", ".join([*parts, "0"])):
            return bits
    number, operation, stream = map(integer, [*parts, "0", "0"][:3])
    return _bounded(number, 0, 15) | _bounded(operation, 0, 7) << 4 | _bounded(stream, 0, 3) << 8


def gpr_idx_text(bits: int) -> str:
    names = ",".join(name for bit, name in enumerate(_INDEXED) if bits >> bit & 1)
    return hex(bits) if bits > 15 else f"gpr_idx({names})"


def waitcnt_text(bits: int) -> str:
    wait, nothing = Wait.from_simm16(bits), Wait()
    names = ("vmcnt", "expcnt", "lgkmcnt")
    waited = [name for name in names if getattr(wait, name) != getattr(nothing, name)]
    return " ".join(f"{name}({getattr(wait, name)})" for name in waited or names)


def waitcnt_value(counts: dict[str, int]) -> int:
    for name, count in counts.items():
        if name not in ("vmcnt", "expcnt", "lgkmcnt"):
            raise ValueError(name)
        _bounded(count, 0, getattr(Wait(), name))
    return Wait(**counts).simm16


def immediate_value(text: str) -> int:
    """An immediate operand, as a number or by any of its names."""
    if text.startswith("hwreg("):
        return _hwreg_value(text)
    if text.startswith("sendmsg("):
        return _sendmsg_value(text)
    if text.startswith("gpr_idx("):
        return sum({1 << _INDEXED.index(name) for name in _arguments(text)})
    if re.fullmatch(r"(\w+cnt\(\w+\)[ &,]*)+", text):
        return waitcnt_value({name: integer(count) for name, count in re.findall(r"(\w+)\((\w+)\)", text)})
    return integer(text)


def swizzle_text(bits: int) -> str:
    if bits >= 0xE000:
        return f"swizzle(FFT,{bits & 31})"
    if bits >= 0xC000:
        return f"swizzle(ROTATE,{bits >> 10 & 1},{bits >> 5 & 31})"
    if bits >> 8 == 0x80:
        return f"swizzle(QUAD_PERM,{','.join(str(bits >> shift & 3) for shift in (0, 2, 4, 6))})"
    if bits >= 0x8000:
        return str(bits)
    keep, force, flip = bits & 31, bits >> 5 & 31, bits >> 10
    if keep == 31 and not force and flip.bit_count() == 1:
        return f"swizzle(SWAP,{flip})"
    if keep == 31 and not force and flip and (flip + 1).bit_count() == 1:
        return f"swizzle(REVERSE,{flip + 1})"
    group = 32 - keep
    if group > 1 and group.bit_count() == 1 and force < group and not flip:
        return f"swizzle(BROADCAST,{group},{force})"
    from_zero, from_one = force ^ flip, (keep | force) ^ flip
    letters = "".join("0pi1"[(from_zero >> bit & 1) * 2 + (from_one >> bit & 1)] for bit in range(4, -1, -1))
    return f'swizzle(BITMASK_PERM,"{letters}")'


def swizzle_value(text: str) -> int:
    kind, *rest = _arguments(text)
    if kind == "BITMASK_PERM" and re.fullmatch(r'"[01pi]{5}"', "".join(rest)):
        fields = {"0": 0, "1": 1 << 5, "p": 1, "i": 1 | 1 << 10}
        return sum(fields[letter] << bit for bit, letter in enumerate(reversed(rest[0].strip('"'))))
    match kind, [_bounded(integer(part), 0, 32) for part in rest]:
        case "FFT", [mask] if mask < 32:
            return 0xE000 | mask
        case "ROTATE", [0 | 1 as direction, count] if count < 32:
            return 0xC000 | direction << 10 | count << 5
        case "QUAD_PERM", [_, _, _, _] as lanes if max(lanes) < 4:
            return 0x8000 | sum(lane << 2 * index for index, lane in enumerate(lanes))
        case "SWAP", [1 | 2 | 4 | 8 | 16 as size]:
            return 31 | size << 10
        case "REVERSE", [2 | 4 | 8 | 16 | 32 as size]:
            return 31 | size - 1 << 10
        case "BROADCAST", [2 | 4 | 8 | 16 | 32 as size, lane] if lane < size:
            return 32 - size | lane << 5
    raise ValueError(text)


def format_text(bits: int) -> str:
    data = [_DATA[bits & 15]] if bits & 15 != FORMAT_DEFAULT else []
    number = [_NUMBER[bits >> 4]] if bits >> 4 else []
    return f"[{','.join(data + number)}]"


def format_value(text: str) -> int:
    if not text.startswith("["):
        return integer(text)
    data, number = FORMAT_DEFAULT, 0
    for name in text.strip("[]").split(","):
        if name in _DATA:
            data = _DATA.index(name)
        else:
            number = _NUMBER.index(name)
    return data | number << 4
