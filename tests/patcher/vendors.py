"""Patches production objects, and has LLVM read the result."""

from collections import Counter

from cdna.codeobject import CodeObject
from cdna.isa import TARGETS, decode_all
from patcher import crew
from patcher.emit.image import TEXT_SECTION
from patcher.probes import find_instrumenter
from patcher.rewrite import Options, Refusal
from tools.llvm_disassembler import Disassembler


def patch_all(objects, force=None, stride=1, engine="record-replay", llvm_reads=True):
    """Counts the kernels by the dearest rung that they needed. It takes every `stride`th of an object."""
    instrumenter, counts, read = find_instrumenter(engine), Counter(), set()
    failures = []
    llvm = {name: Disassembler(name) for name in TARGETS}
    for each in objects:
        code = each.code()
        names = [kernel.name for kernel in code.kernels[::stride]] if stride > 1 else ()
        answer, problems = crew.patch(code, instrumenter, names, Options(True, force), lambda *_: None)
        if problems or isinstance(answer, Refusal):
            failures.append(each.name)
            print(each.name, problems[0] if problems else answer.reason, flush=True)
            continue
        assert all(kernel.patched == kernel.sites for kernel in answer.kernels)
        counts.update(kernel.rungs[-1] if kernel.rungs else "no site" for kernel in answer.kernels)
        if answer.data is None or not llvm_reads:
            continue
        code = CodeObject(answer.data)
        fresh = set(decode_all(TARGETS[code.target], code.section_data(code.section(TEXT_SECTION)))) - read
        for instruction in fresh:
            assert llvm[code.target](instruction.raw) == (instruction.size, instruction.text), each.name
        read |= fresh
    assert not failures
    return counts
