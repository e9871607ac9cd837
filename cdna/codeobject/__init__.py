"""AMD GPU code objects, read strictly: ELF, kernel descriptors, metadata and line tables.

`CodeObject(data)` reads one object. `cdna.codeobject.containers.load(path)` finds the objects in any file.
"""

from cdna.codeobject.code import CodeObject, FunctionRange, Kernel
from cdna.codeobject.descriptor import DESCRIPTOR_SIZE, PRELOAD_PROLOGUE, Descriptor
from cdna.codeobject.elf import Note, Relocation, Section, Segment, Symbol
from cdna.codeobject.errors import CodeObjectError, Malformed, NoSuchObject, Unreadable, Unsupported
from cdna.codeobject.lines import SourceFrame
from cdna.codeobject.metadata import KernelArgument, KernelMetadata
from cdna.target import DEFAULT_TARGET, TARGETS

__all__ = [
    "DEFAULT_TARGET",
    "DESCRIPTOR_SIZE",
    "PRELOAD_PROLOGUE",
    "TARGETS",
    "CodeObject",
    "CodeObjectError",
    "Descriptor",
    "FunctionRange",
    "Kernel",
    "KernelArgument",
    "KernelMetadata",
    "Malformed",
    "NoSuchObject",
    "Note",
    "Relocation",
    "Section",
    "Segment",
    "SourceFrame",
    "Symbol",
    "Unreadable",
    "Unsupported",
]
