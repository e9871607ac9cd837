"""Fuzzes the patcher: a typed outcome, never `invalid`, and patched code that computes what it did.

An input is four bytes that choose the engine, the register source and the launch, and then a code object
or the seed of a program to compile. A refusal of compiled code is a finding too.
"""

from __future__ import annotations

from functools import cache, lru_cache
from random import Random

from cdna.codeobject import CodeObject, CodeObjectError
from engines.analysis import shared_program
from fuzz.targets import objects
from fuzz.targets.compiled import compiled_object
from fuzz.targets.differential import computes_the_same
from fuzz.targets.programs import change_instructions
from fuzz.targets.snippets import seed_objects
from fuzz.targets.target import Broken, require
from fuzz.targets.values import change_bytes, overwrite
from patcher.manifest import RegisterSource
from patcher.outcome import Outcome, PatchRequest
from patcher.probes import find_instrumenter, instrumenter_names
from patcher.worker import patch_code
from quarantine.entry import FailureCase
from wavesan_support.serve import Reporter

STAGES = ("read", "analysed", "planned and emitted", "compared on the emulator")

_CONTROLS = 4
_PROGRAM = b"HIP seed"
_COMPILED_SHARE = 0.002  # a program takes as long as fifty other inputs, so there are about three a minute
_SOURCES = (None, *map(str, RegisterSource))
_CHANGES = {
    change_instructions: 66,
    objects.change_descriptor: 10,
    objects.change_metadata: 6,
    objects.change_elf: 10,
    objects.change_section: 2,
}

_instrumenter = cache(find_instrumenter)
_engines = cache(instrumenter_names)
_read = lru_cache(maxsize=8)(CodeObject)  # libFuzzer mostly mutates the input that it has just run


@cache
def _seed_objects() -> list[CodeObject]:
    return [CodeObject(data) for data in seed_objects()]


def seeds() -> list[bytes]:
    built = [bytes([index, index, index, 0]) + data for index, data in enumerate(seed_objects())]
    return [*built, bytes(_CONTROLS) + _PROGRAM]


def mutate(data: bytes, chance: Random) -> bytes:
    controls, body = data[:_CONTROLS].ljust(_CONTROLS, b"\0"), data[_CONTROLS:]
    if chance.random() < 0.3:
        controls = overwrite(controls, chance.randrange(_CONTROLS), chance.randbytes(1))
    if chance.random() < _COMPILED_SHARE:
        return bytes([controls[0], 0, *controls[2:]]) + _PROGRAM + chance.randbytes(4)
    try:
        code = _read(body)
    except CodeObjectError:
        # Changing a broken object further would seldom get past the reader again.
        return controls + change_instructions(chance.choice(_seed_objects()), chance)
    if chance.random() < 0.02:
        return controls + change_bytes(body, chance)
    [change] = chance.choices(list(_CHANGES), list(_CHANGES.values()))
    return controls + change(code, chance)


def unpack(data: bytes) -> FailureCase:
    engine, source, launch, _ = data[:_CONTROLS].ljust(_CONTROLS, b"\0")
    options = {
        "engine": _engines()[engine % len(_engines())],
        "force": _SOURCES[source % len(_SOURCES)],
        "launch": launch,
    }
    body = data[_CONTROLS:]
    if body.startswith(_PROGRAM):
        seed = int.from_bytes(body.removeprefix(_PROGRAM)[:4], "little")
        return FailureCase(compiled_object(seed), options | {"compiled": True})
    return FailureCase(body, options)


def check(case: FailureCase) -> str:
    options = case.options
    try:
        code = _read(case.data)
    except CodeObjectError:
        return STAGES[0]
    must_patch = bool(options.get("compiled")) and options["force"] is None
    kernels = tuple(options.get("kernels", ()))
    request = PatchRequest(_instrumenter(options["engine"]), kernels, must_patch, options["force"])
    try:
        program = shared_program(code)  # for as long as it is kept, the engines use it too
        result = patch_code(code, request, Reporter(), program=program)
    except CodeObjectError:
        return STAGES[0]
    if result.failure is not None and (must_patch or result.outcome is Outcome.INVALID):
        raise Broken(result.failure, result.rejected)
    require(result.reason, "every outcome has a reason")
    if result.data is None or result.outcome is not Outcome.MODIFIED:
        return STAGES[1]
    patched = CodeObject(result.data)
    names = [kernel.name for kernel in result.kernels if kernel.patched]
    compared = [
        computes_the_same(code, patched, name, options["engine"], options["launch"]) for name in names
    ]
    return STAGES[3] if any(compared) else STAGES[2]
