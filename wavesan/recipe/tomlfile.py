"""Reads a TOML file into a typed struct, forgiving how it was saved and naming what is wrong with it."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from wavesan.errors import UsageError, about, suggestion
from wavesan.recipe.files import read_text

T = TypeVar("T")

_TYPE_WORDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}
_TYPE_WORDS |= {"array": "a list", "object": "a table"}


def load_toml(path: Path, shape: type[T], version: int) -> T:
    return convert_file(path, read_table(path), shape, version)


def convert_file(path: Path, table: dict[str, Any], shape: type[T], version: int) -> T:
    """`version` is the newest format version that this release reads."""
    with about(str(path)):
        written = table.get("version")
        if isinstance(written, int) and written > version:
            raise UsageError(f"its format is version {written}, and this wavesan reads version {version}")
        return convert(table, shape)


def read_table(path: Path) -> dict[str, Any]:
    text = read_text(path).rstrip("\x1a\0")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path} is not valid TOML: it nests too deeply.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}{_cause(text, str(error))}.") from error


def convert(table: dict[str, Any], shape: type[T]) -> T:
    try:
        return msgspec.convert(_normalize(table, inspect.type_info(shape), ""), shape, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(_reword(str(error))) from error


def toml_value(value: object) -> str:
    """A string, a number, or a list or table of those, as TOML. JSON's escapes are a subset of TOML's."""
    if isinstance(value, list | tuple):
        return "[" + ", ".join(toml_value(item) for item in value) + "]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")


def _cause(text: str, error: str) -> str:
    """Word processors and web pages swap characters for others that look the same."""
    place = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "; that line has curly quotes where straight ones belong"
    if re.search("[\u00a0\u200b\u2009\u202f\ufeff]", line):
        return "; that line has a no-break or invisible space"
    if line.startswith("```"):
        return "; remove the Markdown fence around it"
    if "\\" in line and ("scape" in error or "hex" in error):
        return "; write paths with forward slashes"
    if re.fullmatch(r"\s*[\w.-]+\s*=\s*(True|TRUE|False|FALSE)\s*(#.*)?", line):
        return "; write true and false in lower case"
    if re.match(r"\s*[\w.-]+\s*=\s*[A-Za-z./]", line):
        return "; text needs quotes around it"
    return ""


def _normalize(value: Any, shape: inspect.Type, where: str) -> Any:
    """Checks keys and choices, and takes a single item for a list of one."""
    match shape:
        case inspect.Metadata():
            return _normalize(value, shape.type, where)
        case inspect.UnionType():
            members = [member for member in shape.types if not isinstance(member, inspect.NoneType)]
            return _normalize(value, members[0], where) if len(members) == 1 else value
        case inspect.StructType() if isinstance(value, dict):
            return _normalize_table(value, shape, where)
        case inspect.VarTupleType():
            items = value if isinstance(value, list | tuple) else [value]
            return [_normalize(item, shape.item_type, f"{where}[{n}]") for n, item in enumerate(items)]
        case inspect.EnumType() if isinstance(value, str):
            return choose(value, (member.value for member in shape.cls), where)
        case inspect.IntType() | inspect.FloatType() if isinstance(value, str):
            return value.strip()
    return value


def _normalize_table(table: dict[str, Any], shape: inspect.StructType, where: str) -> dict[str, Any]:
    fields = {field.encode_name: field.type for field in shape.fields}
    for key in table:
        if key not in fields:
            place = f" in {where}" if where else ""
            raise UsageError(f"unknown key {key!r}{place}{suggestion(key, fields)}")
    prefix = f"{where}." if where else ""
    return {key: _normalize(value, fields[key], prefix + key) for key, value in table.items()}


def choose(word: str, choices: Iterable[str], what: str) -> str:
    """The choice that `word` spells, in any letter case and with any of `-`, `_` or a space."""
    known = {_plain(choice): choice for choice in choices}
    if _plain(word) not in known:
        raise UsageError(f"{what} cannot be {word!r}{suggestion(word, known.values())}")
    return known[_plain(word)]


def _plain(word: str) -> str:
    return re.sub(r"[-_\s]", "", word.lower())


def _reword(message: str) -> str:
    problem, _, place = message.partition(" - at `$")
    place = place.replace("[...]", "").strip(".`")
    if missing := re.match(r"Object missing required field `(.*)`", problem):
        return f"{place or 'the file'} needs the key {missing[1]!r}"
    problem = (
        re.sub(r"`([\w |]+)`", _type_words, problem).replace("Expected", "must be").replace(", got", ", not")
    )
    return f"{place} {problem}".strip()


def _type_words(match: re.Match[str]) -> str:
    return " or ".join(_TYPE_WORDS.get(name, name) for name in match[1].split(" | ") if name != "null")
