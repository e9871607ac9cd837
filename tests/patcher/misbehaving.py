"""Instrumenters that go wrong in chosen ways, inside the worker."""

import ctypes
import time
from dataclasses import dataclass

from patcher import rewrite
from patcher.probes import CannotInstrument, Hook, Instrumentation, Probe

HOOK = Hook(Probe("s_nop 1"))


@dataclass(frozen=True)
class Misbehaving:
    """Puts an s_nop before each LDS access, and does `how` in a kernel that has all of `trigger`."""

    how: str = ""
    trigger: tuple = ()
    trace_version = 1

    @property
    def name(self):
        return " ".join(("misbehaving", self.how, *self.trigger)).strip()

    def instrument(self, code, program, graph):
        if set(self.trigger) <= {instruction.mnemonic for _, instruction in graph}:
            self.misbehave()
        return Instrumentation({address: HOOK for address, each in graph if each.mnemonic.startswith("ds_")})

    def misbehave(self):
        match self.how:
            case "crash":
                ctypes.string_at(0)
            case "hang":
                time.sleep(600)
            case "raise":
                raise KeyError("planted")
            case "refuse":
                raise CannotInstrument("It is too hard.")
            case "corrupt":
                corrupt_once()


def named(argument):
    how, *trigger = argument.split()
    return Misbehaving(how, tuple(trigger))


def corrupt_once():
    """Turns the copies of s_barrier in the next output into s_nop."""
    write_image = rewrite.image.write_image

    def corrupted(code, additions, manifest):
        rewrite.image.write_image = write_image
        data, start = write_image(code, additions, manifest), len(code.data)
        return data[:start] + data[start:].replace(bytes.fromhex("00008abf"), bytes.fromhex("000080bf"))

    rewrite.image.write_image = corrupted
