"""The errors raised for a file that cannot be read. `str(error)` is one sentence for the user."""


class CodeObjectError(Exception):
    """The input cannot be used."""


class Malformed(CodeObjectError):
    """The input is damaged, or is no code object. `field` names the part at fault."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"The file is not a sound code object: {self.field} {self.problem}."


class Unsupported(CodeObjectError):
    """The input may be sound, but is for another target or ABI, or is beyond a stated limit."""

    def __init__(self, message: str, target: str | None = None) -> None:
        super().__init__(message, target)
        self.message = message
        self.target = target

    def __str__(self) -> str:
        return self.message


class Unreadable(CodeObjectError):
    """The path names no file that can be read."""


class NoSuchObject(CodeObjectError):
    """The hash or the target that was asked for picks none of a file's objects, or is ambiguous."""
