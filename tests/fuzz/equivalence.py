"""Holds patched copies of a generated kernel against the original, on the emulator."""

from contextlib import closing

from cdna.codeobject import CodeObject
from cdna.device import Schedule
from cdna.emulator import Emulator
from cdna.flow import Program
from engines.checkers.inactive_lane import InactiveLaneUse
from fuzz.kernels import generate
from patcher.manifest import RegisterSource
from patcher.probes import find_instrumenter
from patcher.rewrite import Refusal, RewriteOptions, rewrite
from patcher.validate import validate
from tests.patcher.instrumenters import Trasher

SOURCES = (None, RegisterSource.GROWN, RegisterSource.SPARE, RegisterSource.SCRATCH)


def output(device, generated, code, schedule):
    execution, data = generated.run(device, code, schedule)
    assert execution.finished, (generated.seed, execution.reason)
    # The kernels read lanes that are off on purpose, since probes must keep those too.
    faults = [each for each in execution.faults if not isinstance(each, InactiveLaneUse)]
    assert not faults, (generated.seed, faults[0])
    return data


def compare(device, generated, code, sources=SOURCES):
    """Gives the sources that were used, and the reasons of refusals. The seed chooses the probes."""
    seed = generated.seed
    instrumenter = find_instrumenter("record-replay") if seed % 3 == 2 else Trasher(everywhere=seed % 3 == 1)
    expected = output(device, generated, code, Schedule(seed))
    assert any(expected)
    program = Program(code)
    used, refusals = set(), set()
    for source in sources:
        answer = rewrite(
            code, instrumenter, [generated.kernel.name], RewriteOptions(fail_closed=True, force=source)
        )
        if isinstance(answer, Refusal):
            refusals.add(answer.kernels[0].refusal.reason)
            continue
        assert validate(code.data, answer.data, program=program) == [], (seed, source)
        used.update(answer.kernels[0].sources)
        for hostile in (False, True):
            found = output(device, generated, CodeObject(answer.data), Schedule(seed + 1, hostile))
            assert found == expected, f"seed {seed}, source {source}, hostile {hostile}: the output differs"
    return used, refusals


def refusals_of(seed):
    """Compares the copies of one seed's kernel, and gives the reasons of any refusals."""
    generated = generate(seed)
    with closing(Emulator()) as device:
        return compare(device, generated, generated.kernel.build())[1]
