"""Runs one kernel under an engine, for tests of what the checkers find."""

import struct
from contextlib import closing

from cdna.device import Allocation, Launch, Schedule
from engines.engine import EngineOptions, find_engine


def findings(code, kernel, device, *arguments, groups=1, block=64, lds=0, engine="exact"):
    """Every argument has eight bytes: an allocation, or a number."""
    words = [each.address if isinstance(each, Allocation) else each for each in arguments]
    kernarg = struct.pack(f"<{len(words)}q", *words)
    launch = Launch(code.kernel(kernel), (groups * block, 1, 1), (block, 1, 1), kernarg, lds)
    with closing(find_engine(engine).open(code, device, EngineOptions((kernel,)))) as session:
        assert session.dispatch(launch, Schedule()).finished
        return session.result().findings
