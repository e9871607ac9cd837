"""Names all that the proof of one copy depends on, so that a copy which was proved is known again."""

from __future__ import annotations

import hashlib

import msgspec

from cdna.codeobject import CodeObject, Kernel
from patcher.manifest import KernelMap
from patcher.validate.inserts import blurred
from patcher.validate.layout import Words


def fingerprint(original: CodeObject, claim: KernelMap, kernel: Kernel, code: Words) -> bytes:
    """Equal for two copies only if they differ in nothing but their address and their prologue's literals.

    `kernel` is as the patched object has it.
    """
    first = int.from_bytes(claim.packed[1][:4], "little")
    if not code.base == claim.entry <= first:
        return b""
    prologue = max(0, min([first, *(address for address, _ in claim.islands)]) - claim.entry) & ~3
    facts = (
        original.sha256,
        claim.moved(-claim.entry),
        kernel.entry - claim.entry,
        kernel.descriptor.replaced(kernel_code_entry_byte_offset=0).encode(),
        kernel.metadata,
        kernel.has_metadata,
    )
    digest = hashlib.sha256(msgspec.msgpack.encode(facts))
    digest.update(blurred(code.raw[:prologue]))
    digest.update(memoryview(code.raw)[prologue:])
    return digest.digest()
