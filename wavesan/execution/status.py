"""Says where a kernel is that takes long, or that was stopped."""

from math import prod

from cdna.codeobject import CodeObject
from cdna.device import Fault, Launch
from cdna.status import DispatchStatus
from engines.locations import describe, mention


def position(code: CodeObject, launch: Launch, place: Fault) -> str:
    access = describe(code, launch.kernel, place.site)
    caller = access.inlined_at[-1] if access.inlined_at else None
    inlined = f", inlined at {caller.file.rpartition('/')[2]}:{caller.line}" if caller and caller.file else ""
    return f"wave {place.wave} of workgroup {place.workgroup} was at {mention(access)}{inlined}"


def sentence(status: DispatchStatus) -> str:
    launch = status.launch
    state = (
        "no wave has ended for most of that time, so it may loop for ever"
        if status.stalled
        else f"{status.finished:,} of {prod(launch.workgroups):,} workgroups are done"
    )
    where = position(status.code, launch, status.place)
    return f"{launch.kernel.demangled} has run for {status.seconds:.0f} s; {state}; {where}"
