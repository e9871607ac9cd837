"""The resources of a generated kernel, and what each of its fixed registers is for."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

ITEM_BYTES = 4096
DEEPEST = 3  # nesting of constructs

INPUT, OUTPUT = "s[0:1]", "s[2:3]"
POINTER = 4  # a pair, for jumps and calls
INDEX = 6
DEPTH = 7  # of the recursion
SAVED_EXEC = 8  # a pair for each level of nesting
COUNTER = SAVED_EXEC + 2 * DEEPEST  # one for each level
LINK = 30
STACK = 32
# v0 is the work-item's offset in both buffers, v1 its LDS address, and lanes of v2 keep return addresses.
FIRST_FREE_VGPR = 4

# VGPRs, AGPRs and the largest workgroup. Most leave the descriptor no room to grow.
_VECTOR_FILES = ((16, 0, 256), (24, 8, 1024), (128, 0, 1024), (64, 64, 1024), (256, 0, 256), (256, 256, 256))


@dataclass(frozen=True)
class KernelShape:
    vgprs: int
    agprs: int
    max_block: int
    sgprs: int
    frame: int  # bytes of scratch for each lane
    recursive: bool
    preloads: bool
    block: int
    bulky: bool  # one loop has so many accesses that, with probes, its branch is out of reach

    @classmethod
    def draw(cls, random: Random) -> KernelShape:
        return cls(
            *random.choice(_VECTOR_FILES),
            sgprs=random.choice((40, 102, 102)),
            frame=random.choice((0, 0, 64, 4608)),
            recursive=random.random() < 0.4,
            preloads=random.random() < 0.3,
            block=random.choice((64, 96, 128)),
            bulky=random.random() < 0.06,
        )

    @property
    def scalars(self) -> list[str]:
        """The SGPRs that hold data."""
        fixed = (LINK, LINK + 1, STACK)
        return [f"s{index}" for index in range(COUNTER + DEEPEST, self.sgprs) if index not in fixed]

    @property
    def vectors(self) -> list[str]:
        return [f"v{index}" for index in range(FIRST_FREE_VGPR, self.vgprs)]

    @property
    def accumulators(self) -> list[str]:
        return [f"a{index}" for index in range(self.agprs)]

    @property
    def slots(self) -> list[int]:
        """The offsets in the frame that the kernel uses: some at each end."""
        return [0, 4, self.frame - 8, self.frame - 4] if self.frame else []
