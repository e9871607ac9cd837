"""Demangles kernel names, and matches them against globs."""

from __future__ import annotations

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache

_LENGTH = re.compile(r"L?(\d{1,5})")
_ANONYMOUS = "(anonymous namespace)"


def demangle(name: str) -> str:
    """The C++ signature, or at least the qualified name; any other name comes back as it is."""
    if not name.startswith("_Z"):
        return name
    return _runtime_demangler()(name) or qualified_name(name)


def qualified_name(name: str) -> str:
    """`ns::gemm` for `void ns::gemm<float>(float*)`, read straight from the mangled name."""
    if not name.startswith("_Z"):
        return name
    nested = name.startswith("_ZN")
    position = 3 if nested else 2
    parts: list[str] = []
    while (nested or not parts) and (length := _LENGTH.match(name, position)):
        position = length.end() + int(length[1])
        part = name[length.end() : position]
        parts.append(_ANONYMOUS if part.startswith("_GLOBAL__N") else part)
    return "::".join(parts) or name


def matches(name: str, glob: str) -> bool:
    """Whether a glob fits a mangled name or its demangled form, with or without parameters and scope."""
    if glob == name or fnmatchcase(name, glob):
        return True
    if not name.startswith("_Z"):
        return False
    qualified, signature = qualified_name(name), demangle(name)
    unreturned = signature.removeprefix("void ")
    spellings = (qualified, qualified.rpartition("::")[2], signature, unreturned, _bare(unreturned))
    return any(glob == spelling or fnmatchcase(spelling, glob) for spelling in spellings)


def _bare(signature: str) -> str:
    """A signature without its parameter list."""
    depth = 0
    for position in reversed(range(len(signature) if signature.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(signature[position], 0)
        if not depth:
            return signature[:position]
    return signature


@cache
def _runtime_demangler() -> Callable[[str], str | None]:
    """The C++ runtime's demangler. It gives up on very long names and on types newer than itself."""
    import ctypes  # noqa: PLC0415 (start-up time: few names are mangled)

    for library in ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib"):
        try:
            function = ctypes.CDLL(library)["__cxa_demangle"]
            break
        except (OSError, AttributeError):
            continue
    else:
        return lambda name: None
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    function.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free
    free.argtypes = [ctypes.c_void_p]

    def call(name: str) -> str | None:
        text = function(name.encode(), None, None, None)
        if not text:
            return None
        result = ctypes.string_at(text).decode(errors="replace")
        free(text)
        return result

    return call
