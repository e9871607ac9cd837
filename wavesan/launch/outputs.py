"""Holds buffers against what a recipe says that they should contain."""

import numpy as np

from wavesan.errors import UsageError, counted
from wavesan.launch.arrays import Array
from wavesan.recipe.model import Output
from wavesan.report.model import OutputCheck


def compare(output: Output, actual: Array, expected: Array) -> OutputCheck:
    """NaN equals NaN. With no tolerance, integers are compared exactly, however large."""
    name = output.buffer
    if actual.size != expected.size:
        raise UsageError(
            f"{name} has {counted(actual.size, 'element')}, but {output.equals} has {expected.size:,}."
        )
    expected = expected.reshape(actual.shape)
    if actual.dtype.kind in "iu" and expected.dtype.kind in "iu" and not (output.rtol or output.atol):
        close = actual == expected
    else:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        close = np.isclose(actual, expected, rtol=output.rtol, atol=output.atol, equal_nan=True)
    if close.all():
        return OutputCheck(buffer=name, matches=True, message=f"{name} matches {output.equals}.")
    first = np.unravel_index(np.argmin(close), close.shape)
    where = f"{name}[{', '.join(map(str, first))}]"
    message = (
        f"{name} differs from {output.equals} in {close.size - np.count_nonzero(close):,} of "
        f"{counted(close.size, 'element')}; {where} is {actual[first]}, not {expected[first]}."
    )
    return OutputCheck(buffer=name, matches=False, message=message)
