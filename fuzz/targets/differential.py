"""Runs a kernel and its patched copy on the emulator, and compares what they leave in memory."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from functools import cache
from random import Random

from cdna.codeobject import CodeObject, Kernel
from cdna.device import DeviceError, Launch, Schedule
from cdna.emulator import Emulator
from cdna.flow import Program
from cdna.isa import Instruction, registers
from engines.engine import EngineOptions
from engines.findings import FindingKind, Severity
from engines.gaps import GapKind
from engines.result import EngineResult
from fuzz.targets.target import Broken
from quarantine.entry import Failure
from wavesan.execution.executor import Executor
from wavesan.execution.input_file import InputObject
from wavesan.recipe.files import Folder
from wavesan.recipe.job import Job, prepare
from wavesan.recipe.model import Recipe

_BUFFER_BYTES = 1 << 15
_MOST_BUFFERS = 8
_MOST_SCRATCH = 1 << 14
_INSTRUCTIONS = 20_000
# Probes may take this many instructions for each one of the original.
_SLOWDOWN = 2_000
# The bits of garbage in each run that confirms a difference. What a prologue leaves behind in an unset
# register is often 0 or a small number, which 32 random bits never are.
_CONFIRMATIONS = (32, 32, 32, 32, 32, 32, 0, 1, 2, 3, 4, 5, 6, 8)
# An engine's own memory can move what is allocated after it so far that a pointer's high half changes.
_FAR = 1 << 32
# These give the time, or the wave's own allocation, and patching changes both.
_UNREPEATABLE = ("s_memtime", "s_memrealtime", "s_getreg_b32")
_SCRATCH_ADDRESS = registers.span(registers.FLAT_SCRATCH, 2)


@dataclass(frozen=True)
class _Run:
    finished: bool
    reason: str
    memory: list[bytes]
    result: EngineResult

    @property
    def clean(self) -> bool:
        return (
            self.finished
            and not self.result.findings
            and all(gap.kind is GapKind.NO_STORE for gap in self.result.gaps)
        )


def computes_the_same(original: CodeObject, patched: CodeObject, name: str, engine: str, choice: int) -> bool:
    """False if the original gives nothing to compare with. Raises Broken on a difference."""
    kernel = original.kernel(name)
    if (
        len(kernel.explicit_args) > _MOST_BUFFERS
        or kernel.descriptor.private_segment_fixed_size > _MOST_SCRATCH
    ):
        return False
    try:
        before = _run(original, kernel, "exact", choice, choice)
    except DeviceError:
        return False
    if not before.clean:
        return False
    after = _run(patched, kernel, engine, choice, choice)
    faults = [
        str(each.kind)
        for each in after.result.findings
        if each.kind in (FindingKind.MISSING_WAIT, FindingKind.OUT_OF_BOUNDS)
        and each.severity is Severity.ERROR
    ]
    if not after.finished:
        cause, difference = "unfinished", f"does not finish ({after.reason.rstrip('.')})"
    elif faults:
        cause, difference = faults[0], f"gives a finding of the kind {faults[0]}"
    elif after.memory != before.memory:
        cause, difference = "memory", "leaves other bytes in memory"
    else:
        return True
    if not _repeatable(original, kernel, choice, before):
        return False
    reason = f"Kernel {name} runs cleanly, but patched for {engine} it {difference}."
    raise Broken(Failure("wrong", reason, f"{engine}: {cause}", name), patched.data)


def _repeatable(original: CodeObject, kernel: Kernel, choice: int, before: _Run) -> bool:
    """Whether the original's result is its own, and not that of garbage, of the schedule or of addresses."""
    if any(_sees_patching(instruction) for _, instruction in Program(original).graph(kernel)):
        return False
    runs = (
        _run(original, kernel, "exact", choice, choice + step, bits)
        for step, bits in enumerate(_CONFIRMATIONS, 1)
    )
    return all(run.clean and run.memory == before.memory for run in runs)


def _sees_patching(instruction: Instruction) -> bool:
    return instruction.mnemonic in _UNREPEATABLE or any(
        operand.mask & instruction.reads & _SCRATCH_ADDRESS for operand in instruction.operands
    )


@cache
def _job(engine: str) -> Job:
    return prepare(Recipe(object="generated", engine=engine), Folder())


@cache
def _contents(index: int) -> bytes:
    return Random(index).randbytes(_BUFFER_BYTES)


def _run(
    code: CodeObject, kernel: Kernel, engine: str, choice: int, seed: int, garbage_bits: int = 32
) -> _Run:
    budget = _INSTRUCTIONS if engine == "exact" else _INSTRUCTIONS * _SLOWDOWN
    with closing(Emulator(instruction_budget=budget, garbage_bits=garbage_bits)) as device:
        kernarg, buffers = bytearray(kernel.kernarg_size), []
        for argument in kernel.explicit_args:
            value = 4
            if argument.pointer:
                buffers.append(device.allocate(_BUFFER_BYTES))
                device.write(buffers[-1].address, _contents(len(buffers)))
                value = buffers[-1].address
            size = min(argument.size, 8)
            kernarg[argument.offset : argument.offset + size] = value.to_bytes(8, "little")[:size]
        if step := seed - choice:
            # This moves the code and the arguments, by a distance of which any bit may be set.
            device.allocate(Random(step).randrange(1, _FAR) + _FAR * (step % 2))
        block = (128 if choice & 1 else 64, 1, 1)
        executor = Executor(_job(engine))
        with closing(executor.open(InputObject(code), device, EngineOptions((kernel.name,)))) as loaded:
            launch = Launch(kernel, block, block, bytes(kernarg))
            done = executor.wait(
                executor.start(loaded, launch, Schedule(seed, bool(choice & 2)), repeat=True)
            )
            executor.collect(loaded)
            memory = [device.read(each.address, each.size) for each in buffers]
            return _Run(done.finished, done.reason, memory, executor.result.results[code.sha256])
