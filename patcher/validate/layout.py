"""Checks the manifest's map of one kernel against the original's graph and the patched bytes."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import accumulate, compress
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cdna.codeobject import CodeObject
from cdna.flow import Graph
from cdna.flow.text import code_view
from cdna.isa import Flow
from patcher.manifest import KernelMap
from patcher.validate.problems import ValidationCheck

_S_BRANCH = b"\x82\xbf"  # the upper half of its word
_NEXT = Flow.NEXT


class BadMap(Exception):
    """The map is impossible, so nothing else about the kernel can be checked."""

    def __init__(self, check: ValidationCheck, message: str, site: int | None = None) -> None:
        super().__init__(message)
        self.check = check
        self.site = site


class Words:
    """Some code, as an array that is indexed by addresses."""

    def __init__(self, base: int, raw: bytes) -> None:
        self.base = base
        self.raw = raw
        self._words = np.frombuffer(raw, "<u4", len(raw) // 4)

    @classmethod
    def within(cls, code: CodeObject, wanted: range) -> Words:
        """As much of a range as lies in the executable section where it starts."""
        section = next((span for span in code.code_ranges if wanted.start in span), range(0))
        size = min(wanted.stop, section.stop) - wanted.start
        return cls(wanted.start & ~3, code.read(wanted.start & ~3, size) if size > 0 else b"")

    @classmethod
    def of(cls, code: CodeObject) -> Words:
        """All executable sections, with zeros between them."""
        if len(code.code_ranges) == 1 and not code.code_ranges[0].start & 3:
            return cls(code.code_ranges[0].start, cast(bytes, code_view(code, code.code_ranges[0])))
        raw = bytearray()
        base = code.code_ranges[0].start & ~3 if code.code_ranges else 0
        for span in filter(None, code.code_ranges):
            raw[span.start - base :] = bytes(max(0, span.start - base - len(raw))) + code.read(
                span.start, len(span)
            )
        return cls(base, bytes(raw))

    def __getitem__(self, addresses: NDArray[np.int64]) -> NDArray[np.uint32]:
        return self._words.take((addresses - self.base) >> 2, mode="clip")


class InstructionMap:
    """Instructions are numbered as the manifest numbers its groups. Raises BadMap."""

    def __init__(self, graph: Graph, claim: KernelMap, old: Words, new: Words) -> None:
        self._claim, self._new = claim, new
        blocks = graph.blocks
        counts = [len(block.body.sizes) for block in blocks]
        self.firsts = list(accumulate(counts, initial=0))  # of each block
        firsts = np.array(self.firsts)
        sizes = np.frombuffer(b"".join([block.body.sizes for block in blocks]), np.uint8).astype(np.int64)
        originals = sizes.cumsum() - sizes
        originals += (np.array([block.address for block in blocks]) - originals[firsts[:-1]]).repeat(counts)
        steps, gaps, befores, lengths = (np.frombuffer(each, "<u4").astype(np.int64) for each in claim.packed)
        if not np.array_equal(originals, np.cumsum(steps)):
            missing = np.setxor1d(originals, np.cumsum(steps))
            message = (
                "The copy does not have the instructions that the kernel can reach, each once and in order."
            )
            raise BadMap(ValidationCheck.INSTRUCTIONS, message, int(missing[0]) if len(missing) else None)
        starts = np.cumsum(gaps)
        places = starts + befores
        afters = places + lengths
        ends = np.append(starts[1:], claim.end)
        self.prologue_end = int(starts[0])
        self._islands = sorted(claim.islands)
        for address, size in reversed(self._islands):
            self._cut_out(address, size, starts, ends)
        inside = new.base <= claim.entry <= self.prologue_end and claim.end <= new.base + len(new.raw)
        if not inside or (afters > ends).any() or ((starts | places | afters | ends) & 3).any():
            raise BadMap(
                ValidationCheck.MANIFEST, "The map has groups that overlap, or that lie outside the code."
            )
        first_words = old[originals] ^ new[places]
        differs = (lengths != sizes) | (first_words != 0)
        for offset in range(4, int(sizes.max()), 4):
            differs |= (sizes > offset) & (old[originals + offset] != new[places + offset])
        # Most transfers are direct branches that are plainly right, which is checked for all of them at once.
        transfers = [block for block in blocks if block.body.instructions[-1].flow is not _NEXT]
        direct = [block for block in transfers if block.body.instructions[-1].displacement is not None]
        lasts = firsts[[block.index + 1 for block in direct]] - 1
        aims = afters[lasts] + 4 * new[places[lasts]].astype(np.int16).astype(np.int64)
        right = aims == starts[originals.searchsorted([block.targets[0] for block in direct])]
        right &= (first_words[lasts] >> 16 == 0) & (ends[lasts] == places[lasts] + 4) & (lengths[lasts] == 4)
        plain = {block.index for block in compress(direct, right.tolist())}
        self.transfers = [block for block in transfers if block.index not in plain]  # the others
        differs[lasts[right]] = False
        self.differing: list[int] = np.flatnonzero(differs).tolist()
        self.hooked: list[int] = np.flatnonzero((starts < places) | (afters < ends)).tolist()
        self.before_islands: list[int] = np.flatnonzero(ends[:-1] < starts[1:]).tolist()
        # A view gives plain integers, and only those that are asked for.
        self.originals, self.starts, self.places, self.afters, self.ends = (
            column.data for column in (originals, starts, places, afters, ends)
        )

    def _cut_out(self, address: int, size: int, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
        """An island takes the end of the group, or of the prologue, that precedes it."""
        index = int(np.searchsorted(starts, address, "right")) - 1
        if size <= 0 or address + size != (self.prologue_end if index < 0 else ends[index]):
            raise BadMap(
                ValidationCheck.MANIFEST, "The map has an island that does not lie between two groups."
            )
        if index < 0:
            self.prologue_end = address
        else:
            ends[index] = address

    def start_of(self, original: int) -> int:
        return self.starts[bisect_left(self.originals, original)]

    def block_of(self, index: int) -> int:
        return bisect_right(self.firsts, index) - 1

    def landing(self, address: int) -> int | None:
        """Where control arrives from `address`, after any islands; None if it gets lost in them."""
        seen = set()
        while self._islands:
            start, size = self._islands[bisect_right(self._islands, (address + 1, 0)) - 1]
            if not start <= address < start + size:
                break
            word = self._new.raw[address - self._new.base : address - self._new.base + 4]
            if word[2:] != _S_BRANCH or address in seen:
                return None
            seen.add(address)
            address += 4 + 4 * int.from_bytes(word[:2], "little", signed=True)
        return address
