"""Gaps: what a run could not check. Any gap forbids a strict pass.

Each kind's sentence is written here and nowhere else. Code decides on `Gap.kind`; a report keeps the text.
"""

from __future__ import annotations

from enum import Enum, unique
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from cdna.codeobject import Kernel


@unique
class GapKind(Enum):
    """Each value is the kind's sentence, as a template for `str.format`."""

    # Any engine
    UNFINISHED = "{reason}"  # the device says why the dispatch stopped
    NO_ACCESS = "{kernel} made no valid access beyond its arguments, so nothing was checked for races."
    NO_STORE = "{kernel} can store but never did, so little of it was checked; are its arguments right?"
    UNMODELLED_RAN = "{kernel} ran `{instruction}` at {address:#x}, whose effect on memory is not modelled."
    UNMODELLED = "{kernel} has `{instruction}`, whose effect is not modelled."
    UNKNOWN_FLOW = "The code of {kernel} cannot be followed."
    NOT_ANALYSED = "{kernel} was not analysed: {cause}"
    UNPLACED_WAIT_STATES = "{kernel} may lack wait states at {address:#x}, in code that cannot be followed."
    INDEXED_REGISTERS = (
        "{kernel} indexes registers at {address:#x} while a load may be filling one; see --engine exact."
    )
    MODEL_LIMIT = "Part of {kernel} was not checked: {cause}."

    # The engines that patch
    UNPATCHED = "{kernel} has no probes: {cause}"
    FAULTY_PROBE = "The probe at {address:#x} is faulty ({fault}); this is a bug in wavesan."
    NO_TOOL_BUFFER = "{waves:,} waves of {kernel} found no tool buffer, and ran unwatched."
    GRID_TOO_LARGE = "The grid has more than the {limit:,} workgroups that can be told apart."
    MAYBE_UNUSED = (
        "In {kernel}, {load} is not ordered with a store, which is harmless if its wave never uses the "
        "value; record-replay can check it."
    )

    # record-replay
    RECORDS_OVERWRITTEN = (
        "The records of {kernel} were overwritten on the device, so not all of them were checked."
    )
    TRACE_BUFFER_FULL = (
        "The trace buffer was full, so {waves:,} waves of {kernel} were not recorded to their end."
    )
    UNKNOWN_ORDER = "The order of {events:,} events of {kernel} cannot be told, so they were not checked."
    HIDDEN_WAIT = (
        "{kernel} may use a flag at {address:#x} before waiting for its read, which the probes would hide; "
        "see --engine exact."
    )
    FROM_TRACE = "{text}"  # a trace stores only the sentence

    # inline-shadow
    FLAG_ORDER = (
        "A flag may order {first} before {second}, which inline-shadow cannot tell; "
        "record-replay can check it."
    )
    LONG_FLIGHT = (
        "In {kernel}, {access} may stay in flight across {barriers} barriers or more; "
        "record-replay can check it."
    )
    SHADOW_FULL = "{kernel} touches more memory than the shadow holds; record-replay can check it."
    SHADOW_SLOT_TAKEN = (
        "{kernel} has a workgroup that outlived its place in the shadow; record-replay can check it."
    )
    SHADOW_CLOCK_FULL = (
        "{kernel} passes more barriers than the shadow can count in a grid of this size; "
        "record-replay can check it."
    )
    SHADOW_COUNT_FULL = (
        "A wave of {kernel} makes more accesses than the shadow can count; record-replay can check it."
    )
    SHADOW_OVERWRITTEN = "The shadow of {kernel} was overwritten on the device."

    # sampled
    EMPTY_SAMPLE = "The sample missed every access of {kernel}; lower {variable}."

    # A run as a whole
    INTERRUPTED = "The run was interrupted, so the rest of it was not checked."
    NO_KERNEL = "There is no kernel to check."
    SUBSET = "Only {done:,} of the {total:,} workgroups of {kernel} ran."
    NO_DISPATCH = "No kernel was launched."
    ONLY_LOADED = "Code was loaded, but no kernel was launched."
    NO_TRITON_LAUNCH = "No Triton kernel was launched."
    NO_MATCHING_DISPATCH = "No kernel that matches {glob!r} ran."
    DISPATCH_COUNT = "Expected {expected} of {what}, but saw {seen:,}."
    NO_SITE_EXECUTED = "None of the {sites} was executed."
    RECORDS_DROPPED = "{records} did not reach the engine."
    OBJECTS_TIMED_OUT = "The time limit passed before every object was read."
    SCHEDULES_TIMED_OUT = "The time limit passed after {done} of {total} schedules."

    # A program under `wavesan run`
    PROGRAM_TIMED_OUT = "The time limit passed before the program ended."
    NO_HIP_CALL = "The program made no HIP call: it may not use HIP, or may be linked to it statically."
    PROGRAM_LAUNCHED_NOTHING = "The program launched no kernel."
    STILL_RUNNING = "{program} (process {pid}) was still running when the program ended, and was killed."
    UNSEEN_PROCESS = (
        "{program} (process {pid}) used a HIP runtime other than wavesan's: it was started with a cleared "
        "environment, or is linked to HIP statically."
    )
    ENDED_IN_CALL = "{program} (process {pid}) ended in the middle of {call}."
    WORK_NEVER_RAN = (
        "{program} ended while some of its work was still waiting, and that work was not checked."
    )
    UNSUPPORTED_CALL = "{program} called {call} in a way that wavesan cannot serve."
    UNSEEN_CALL = "{program} called {call}, which the streams engine cannot see."
    UNLOADABLE_CODE = "{program} has code that cannot be loaded. {cause}"
    NOT_EMULATED = "wavesan cannot emulate {what}."
    FLAGS_UNKNOWN = (
        "A flag may order {first} before {second}, but there were too many events to keep and check."
    )
    FLAGS_UNSEEN = (
        "A flag may order {first} and {second}, but on a GPU only flags between the recorded kernels of one "
        "device are followed; the emulator follows all."
    )

    def gap(self, kernel: Kernel | None = None, **facts: object) -> Gap:
        """A gap of this kind. `facts` fill the template's fields, apart from `{kernel}`."""
        if kernel is None:
            return Gap(self, None, self.value.format(**facts))
        return Gap(self, kernel.name, self.value.format(kernel=kernel.demangled, **facts))


# A kernel had no work. Any one run of it that has work closes these.
IDLE = (GapKind.NO_ACCESS, GapKind.NO_STORE)


class Gap(Struct, frozen=True):
    kind: GapKind
    kernel: str | None  # the mangled name, if the gap is about one kernel
    text: str


def as_clause(sentence: str) -> str:
    """A sentence that can follow a colon."""
    return sentence[:1].lower() + sentence[1:]
