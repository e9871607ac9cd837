"""The errors that bad input raises, and helpers for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from cdna.codeobject import CodeObjectError
from engines.engine import EngineError
from patcher.manifest import ManifestError
from wavesan_support.commandline import UsageError as UsageError
from wavesan_support.commandline import counted as counted


class MissingInput(UsageError):
    """A file or program that the input names is not there."""


@contextmanager
def about(prefix: str) -> Iterator[None]:
    """Puts `prefix` before the message of whatever is found wrong with the input within."""
    try:
        yield
    except (UsageError, CodeObjectError, ManifestError, EngineError) as error:
        first, _, rest = str(error).partition("\n")
        sentence = (
            (f"{prefix}: " if prefix else "") + first + ("" if first.endswith((".", "?", ":")) else ".")
        )
        details = error.details if isinstance(error, UsageError) else None
        kind = MissingInput if isinstance(error, MissingInput) else UsageError
        raise kind(f"{sentence}\n{rest}" if rest else sentence, details) from error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a sentence that names the nearest choice, or else some of them."""
    known = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word.lower(), known, n=1):
        return f"; did you mean {known[near[0]]!r}?"
    return f"; choose from {listed(list(known.values()), 24)}." if known else "."


def listed(words: list[str], limit: int = 6) -> str:
    more = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more
