"""Shares the static analysis of a code object among the sessions and checkers that are at work on it."""

from weakref import WeakValueDictionary

from cdna.codeobject import CodeObject
from cdna.flow import Program
from engines.sites import Sites, discover
from patcher.manifest import Manifest

_programs: WeakValueDictionary[str, Program] = WeakValueDictionary()


def shared_program(code: CodeObject) -> Program:
    """The same `Program` for equal objects, for as long as someone keeps it."""
    return _programs.get(code.sha256) or _programs.setdefault(code.sha256, Program(code))


def shared_original(patched: CodeObject, manifest: Manifest) -> Program:
    """That of the object which a patched one was made from. Raises ManifestError."""
    original = manifest.restore(patched.data)
    return _programs.get(manifest.input_hash) or shared_program(CodeObject(original))


def shared_sites(program: Program, kernel: str) -> Sites:
    """Raises FlowError if the kernel's code cannot be followed."""
    known: dict[str, Sites] = program.cache("sites of kernels")
    if kernel not in known:
        known[kernel] = discover(program.code, program.code.kernel(kernel), program)
    return known[kernel]
