"""Gives a kernel that has proved hot its faster steps: runs of arithmetic, and handlers for one shape.

They do exactly what the general ones do, so it does not matter when a kernel gets them.
"""

import ctypes
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from cdna import native
from cdna.emulator.core import hot_transfers
from cdna.emulator.core.hot_transfers import TransferShape
from cdna.emulator.core.layout import Action, Step
from cdna.emulator.handler import HandlerVariant
from cdna.emulator.handlers import cached_handlers, load_handlers
from cdna.emulator.program import PreparedKernel
from cdna.emulator.worker import core_library
from cdna.isa import Instruction, access_of

HOT_AFTER = 1 << 13  # instructions, over all dispatches of a kernel
_COMPILE_FACTOR = 32  # handlers that the cache lacks are compiled only after so many times as many
_PER_STEP = 4  # instructions that must have run for each step that is looked at


@dataclass
class _Profile:
    executed: int = 0
    due: int = 0  # nothing is done before `executed` reaches this
    done: tuple[int, bool] = (0, False)  # for how many steps, and whether with compiling


_profiles: WeakKeyDictionary[PreparedKernel, _Profile] = WeakKeyDictionary()


def is_hot(program: PreparedKernel) -> bool:
    return program in _profiles and _profiles[program].done[0] > 0


def count(program: PreparedKernel, executed: int) -> None:
    _profiles.setdefault(program, _Profile()).executed += executed


def speed_up_if_due(program: PreparedKernel, hot_after: int) -> None:
    """No thread may be running the kernel."""
    profile = _profiles.setdefault(program, _Profile())
    wanted = len(program.instructions), profile.executed >= _COMPILE_FACTOR * hot_after
    if profile.executed >= max(hot_after, profile.due) and wanted != profile.done:
        _speed_up(program, compiles=wanted[1])
        profile.done, profile.due = wanted, profile.executed + _PER_STEP * wanted[0]


def _speed_up(program: PreparedKernel, compiles: bool) -> None:
    sites = sorted(program.instructions)
    addresses = (ctypes.c_uint64 * len(sites))(*map(program.known_step, sites))
    core_library()["link_runs"](addresses, len(sites))
    step_at, users = native.ctype(Step).from_address, defaultdict[HandlerVariant, list[Any]](list)
    variants: dict[Instruction, HandlerVariant | None] = {}
    for site, address in zip(sites, addresses, strict=True):
        if (step := step_at(address)).action == Action.MEMORY:
            instruction = program.instructions[site]
            if instruction not in variants:
                variants[instruction] = _variant(instruction, step)
            if variant := variants[instruction]:
                users[variant].append(step)
    for variant, handler in (load_handlers if compiles else cached_handlers)(users).items():
        for step in users[variant]:
            step.hot_handler = handler


def _variant(instruction: Instruction, step: Any) -> HandlerVariant | None:
    access = access_of(instruction)
    if access is None or not access.touches_memory or access.mode not in hot_transfers.MODES:
        return None
    if step.atomic or step.formatted or step.scalar or step.scope or not step.has_vaddr or step.beyond:
        return None
    shape = (getattr(step, name) for name in TransferShape._fields)
    return HandlerVariant(hot_transfers.transfer_handler, (access.mode, access.transposed_bits, *shape))
