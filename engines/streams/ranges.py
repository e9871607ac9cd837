"""Sorted lists of (start, end) pairs."""

from collections.abc import Iterable, Iterator, Sequence

Ranges = Sequence[tuple[int, int]]


def overlaps(first: Ranges, second: Ranges) -> Iterator[tuple[int, int]]:
    ours, theirs = 0, 0
    while ours < len(first) and theirs < len(second):
        (start, end), (other_start, other_end) = first[ours], second[theirs]
        if max(start, other_start) < min(end, other_end):
            yield max(start, other_start), min(end, other_end)
        ours, theirs = (ours + 1, theirs) if end <= other_end else (ours, theirs + 1)


def joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """They may come in any order, and overlap."""
    result: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result
