"""Steensgaard's analysis over LLVM's text: which values may point into the same arrays.

It errs towards merging. Two arrays in different sets are never reached through one instruction.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_NAME = r'(?:[-\w$.]+|"[^"\n]*")'
GLOBAL = f"@{_NAME}"

_VALUE = re.compile(f"[%@]{_NAME}")
_INSTRUCTION = re.compile(rf"^  (?:(%{_NAME}) = )?(?:(?:tail|musttail|notail) )?(\w+) (.*)$", re.MULTILINE)
_LOCATION = re.compile(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_CALLEE = re.compile(rf"([%@]{_NAME})\((.*)")
_NO_POINTER = re.compile(rf"i1 %{_NAME}|, %{_NAME} \]")  # a select's condition, a phi's blocks
_MEMORY = ("load", "store", "atomicrmw", "cmpxchg")
_IGNORED = ("alloca", "icmp", "br", "switch")
_ESCAPED = ""  # the set of pointers that went through memory, integers or code that cannot be seen


class PointerSets:
    def __init__(self, module: str, functions: Sequence[tuple[str, str, str]]) -> None:
        """`functions` has the name of each, what follows its opening parenthesis, and its body."""
        self._parents: dict[str, str] = {}
        # Types with a number for a name cannot be told from values, and only the device libraries have them.
        self._types = set(re.findall(rf"^(%(?!\d){_NAME}) = type", module, re.MULTILINE))
        self._lines = {key: int(line) for key, line in _LOCATION.findall(module)}
        self._parameters = {
            name: [self._values(name, each) for each in _operands(header)] for name, header, _ in functions
        }
        self.accesses: dict[str, list[tuple[int, str]]] = {}  # by function: the line or 0, and the address
        self.indirect_callers: set[str] = set()
        for initializer in re.findall(rf"^{GLOBAL} = (.*)", module, re.MULTILINE):
            self._merge([_ESCAPED, *re.findall(GLOBAL, initializer)])
        for name, _, body in functions:
            self._read(name, body)

    def find(self, value: str) -> str:
        while (parent := self._parents.get(value, value)) != value:
            self._parents[value] = self._parents.get(parent, parent)
            value = parent
        return value

    def _merge(self, values: Iterable[str]) -> None:
        roots = list(map(self.find, values))
        self._parents.update(dict.fromkeys(roots, roots[0] if roots else ""))

    def _values(self, function: str, text: str) -> list[str]:
        names = (name for name in _VALUE.findall(text) if name not in self._types)
        return [name if name[0] == "@" else function + name for name in names]

    def _holds_pointer(self, text: str) -> bool:
        return "ptr" in text or not self._types.isdisjoint(_VALUE.findall(text))

    def _read(self, function: str, body: str) -> None:
        variables: set[str] = set()  # stack slots, through which unoptimized code passes every pointer
        for name, opcode, text in _INSTRUCTION.findall(body):
            result, values = self._values(function, name), self._values(function, text)
            addresses = []
            if "ptrtoint" in opcode + text or "inttoptr" in opcode + text:
                self._merge([_ESCAPED, *result, *values])
            if opcode == "alloca" or (opcode == "addrspacecast" and variables.intersection(values)):
                variables.update(result)
            if opcode in _MEMORY:
                first, second = _operands(text)[:2]
                data, address = (first, second) if opcode in ("load", "store") else (second, first)
                addresses = self._values(function, address)
                if self._holds_pointer(data):
                    escapes = [] if variables.intersection(addresses) else [_ESCAPED]
                    self._merge([*result, *values, *escapes])
            elif opcode == "call":
                addresses = self._call(function, result, text)
            elif opcode == "getelementptr":
                self._merge([*result, *self._values(function, _operands(text)[1])])
            elif opcode not in _IGNORED and self._holds_pointer(text):
                returned = [f"{function} result"] * (opcode == "ret")
                self._merge([*result, *returned, *self._values(function, _NO_POINTER.sub("", text))])
            location = re.search(r"!dbg (!\d+)", text) if addresses else None
            line = self._lines.get(location[1], 0) if location else 0
            self.accesses.setdefault(function, []).extend((line, each) for each in addresses)

    def _call(self, function: str, result: list[str], text: str) -> list[str]:
        """Gives the addresses that the call itself may access."""
        call = _CALLEE.search(text)
        is_assembly = re.search(r'\basm\b[\w ]* "', text) is not None
        if call is None or is_assembly or call[1][0] == "%":
            self.indirect_callers.update([function] * (not is_assembly))
            self._merge([_ESCAPED, *result, *self._values(function, text)])
            return [_ESCAPED]
        arguments = [self._values(function, each) * self._holds_pointer(each) for each in _operands(call[2])]
        result = result * self._holds_pointer(text[: call.start()])
        if call[1] not in self._parameters:  # an intrinsic
            pointers = [value for each in arguments for value in each]
            self._merge([*result, *pointers])
            return pointers
        self._merge([*result, f"{call[1]} result"])
        for argument, parameter in zip(arguments, self._parameters[call[1]], strict=False):
            self._merge([*argument, *parameter])
        return []


def _operands(text: str) -> list[str]:
    """Splits at the commas outside brackets and quotes, up to a parenthesis that closes none."""
    operands: list[str] = []
    depth = start = 0
    for mark in re.finditer(r'"[^"]*"|[][(){}<>,]', text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth < 0:
            return [*operands, text[start : mark.start()]]
        if mark[0] == "," and depth == 0:
            operands.append(text[start : mark.start()])
            start = mark.end()
    return [*operands, text[start:]]
