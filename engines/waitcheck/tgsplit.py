"""In tgsplit mode no LDS is allocated, so a FLAT access is counted like a global one, on vmcnt alone."""

from __future__ import annotations

from cdna.codeobject import CodeObject
from cdna.flow import Graph, Program
from cdna.isa import Encoding

_AS_GLOBAL = 2 << 14 | 0x7F << 48  # the fields SEG, and SADDR as `off`


def without_flat(program: Program, graph: Graph) -> tuple[Program, Graph]:
    """The same kernel at the same addresses, with `global_*` in the place of `flat_*`."""
    code = program.code
    flat = [(code.file_offset(at), each.raw) for at, each in graph if each.encoding is Encoding.FLAT]
    if not flat:
        return program, graph
    data = bytearray(code.data)
    for start, raw in flat:
        data[start : start + len(raw)] = (int.from_bytes(raw, "little") | _AS_GLOBAL).to_bytes(8, "little")
    copy = Program(CodeObject(bytes(data)))
    return copy, copy.graph(copy.code.kernel(graph.kernel.name))
