"""Patches production objects as `patcher apply --fail-closed` does, and has LLVM read the result."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from cdna.codeobject import CodeObject
from cdna.isa import TARGETS, decode_all
from patcher import transaction
from patcher.emit.image import TEXT_SECTION
from patcher.outcome import Outcome, PatchRequest
from tools.llvm_disassembler import Disassembler


def patch_all(objects, force=None, stride=1, engine="record-replay", llvm_reads=True):
    """Counts the kernels by their costliest register source. It takes every `stride`th of an object."""
    counts, read, failures = Counter(), set(), []
    llvm = {name: Disassembler(name) for name in TARGETS}
    for each in objects:
        names = tuple(kernel.name for kernel in each.code().kernels[::stride]) if stride > 1 else ()
        with TemporaryDirectory() as folder:
            out = Path(folder, "patched.hsaco")
            result = transaction.apply(
                each.path, out, PatchRequest(engine, names, fail_closed=True, force=force)
            )
            code = CodeObject(out.read_bytes()) if llvm_reads and result.outcome is Outcome.MODIFIED else None
        if not result.outcome.committed:
            failures.append(each.name)
            print(each.name, result.reason, flush=True)
            continue
        assert all(kernel.patched == kernel.sites for kernel in result.kernels)
        counts.update(kernel.rungs[-1] if kernel.rungs else "no site" for kernel in result.kernels)
        if code is None:
            continue
        fresh = set(decode_all(TARGETS[code.target], code.section_data(code.section(TEXT_SECTION)))) - read
        for instruction in fresh:
            assert llvm[code.target](instruction.raw) == (instruction.size, instruction.text), each.name
        read |= fresh
    assert not failures
    return counts
