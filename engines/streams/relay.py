"""Rewrites one launch's events in native code, so that the ordering model can take several launches as one.

The model knows two scopes: the workgroup, and everything. To check system scope, a second pass turns an
agent-scope access or fence into a workgroup-scope one wherever it serves a flag that another agent uses.
"""

from enum import IntFlag

from cdna import native
from cdna.events import Effect, Event, EventKind, Part, Queue, Scope, Space
from cdna.native import Ptr, Struct, boolean, function, inline, u8, u32, u64
from engines.ordering.shadow import addresses_of


class Sharing(IntFlag):
    SHARED = 1  # another agent uses these bytes
    REMOTE = 2  # and they are cached memory of another agent, so a load or store needs system scope
    WITH_HOST = 4  # and the CPU is one of them, so a read-modify-write does too


class SharedRange(Struct):
    start: u64
    end: u64
    sharing: u64


class Template(Struct):
    events: u64
    size: u64


class GroupState(Struct):
    write_back: u32  # the site of its latest agent-scope one, until a flag is written
    read_shared: u32  # whether the last flag that it read was shared


class Relay(Struct):
    first_workgroup: u64
    first_site: u64
    prologue: Template  # what each wave does first, and last
    epilogue: Template
    ranges: Ptr[SharedRange]  # sorted
    range_count: u64
    groups: Ptr[GroupState]
    too_narrow: Ptr[u8]  # for each dword of code; the first pass fills it in
    any_too_narrow: boolean
    strict: boolean  # this is the second pass


@function
def _sharing_of(relay: Relay, part: Part) -> u64:
    addresses = native.local(native.vector(u64, 64))
    addresses[0] = addresses_of(part)
    address = native.pointer(u64, addresses)[native.trailing_zeros(part.lanes)]
    low, high = u64(0), relay.range_count
    while low < high:
        middle = low + high >> 1
        if address < relay.ranges[middle].start:
            high = middle
        elif address >= relay.ranges[middle].end:
            low = middle + 1
        else:
            return relay.ranges[middle].sharing
    return 0


def _note(relay: Relay, site: u64) -> None:
    relay.too_narrow[site >> 2], relay.any_too_narrow = 1, True


@inline
def _check_flag(relay: Relay, event: Event, part: Part) -> None:
    group, sharing = relay.groups[event.workgroup], _sharing_of(relay, part)
    if part.effect != Effect.STORE and part.effect != Effect.UPDATE:
        group.read_shared = u32(sharing != 0)
    if part.effect != Effect.LOAD and sharing and group.write_back:
        _note(relay, group.write_back)
    if part.effect >= Effect.UPDATE:
        if sharing & Sharing.WITH_HOST and not event.scope & Scope.SC1:
            relay.any_too_narrow = True
            if relay.strict:
                event.scope, part.effect = 0, Effect.STORE
    elif sharing & Sharing.REMOTE and event.scope == Scope.SC1 and event.queue != Queue.SCALAR:
        _note(relay, event.site)


@function
def _check_scope(relay: Relay, event: Event) -> None:
    group, of_agent = relay.groups[event.workgroup], event.scope == Scope.SC1
    if event.kind == EventKind.WRITE_BACK:
        group.write_back = u32(event.site) if of_agent else u32(0)
    elif event.kind == EventKind.INVALIDATE and of_agent and group.read_shared:
        _note(relay, event.site)
    offset = u64(native.sizeof(Event))
    for _ in range(event.parts):
        part = native.at(Part, native.address(event) + offset)
        if part.lanes and part.space == Space.GLOBAL and (event.scope or part.effect >= Effect.UPDATE):
            _check_flag(relay, event, part)
        offset += part.size
    if relay.strict and of_agent and relay.too_narrow[event.site >> 2]:
        event.scope = Scope.SC0


@inline
def _insert(relay: Relay, template: Template, beside: Event, out: u64) -> u64:
    native.copy(out, template.events, template.size)
    end = out + template.size
    while out < end:
        event = native.at(Event, out)
        event.workgroup, event.wave = beside.workgroup + relay.first_workgroup, beside.wave
        out += event.size
    return end


@function
def rewrite(relay: Relay, chunk: Ptr[u8], size: u64, out: Ptr[u8]) -> u64:
    """Gives the size of what it wrote."""
    offset, cursor = u64(0), u64(native.address(out))
    while offset < size:
        original = native.at(Event, chunk + offset)
        if original.kind == EventKind.END:
            cursor = _insert(relay, relay.epilogue, original, cursor)
        native.copy(cursor, chunk + offset, original.size)
        event = native.at(Event, cursor)
        if relay.range_count:
            _check_scope(relay, event)
        event.workgroup += relay.first_workgroup
        event.site += relay.first_site
        offset += original.size
        cursor += original.size
        if original.kind == EventKind.START:
            cursor = _insert(relay, relay.prologue, original, cursor)
    return u64(cursor - native.address(out))
