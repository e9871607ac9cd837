"""Holds the reference model against an engine on generated programs, and against the corpus."""

import struct
from contextlib import closing

from cdna.asmkernel import build_kernels
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from engines.engine import EngineOptions, find_engine
from engines.findings import FindingKind
from fuzz.corpus.cases import TRUTH
from fuzz.corpus.trials import Conditions, job_for
from fuzz.reference import model_launch, model_launches
from fuzz.reference.programs import BUFFER_BYTES, generate
from wavesan.execution.input_file import InputFile
from wavesan.launch.steps import bind


def answers(seeds, engine):
    """For each seed: the pairs of sites from the reference, those from the engine, and the code."""
    programs = {seed: generate(seed) for seed in seeds}
    code = build_kernels([each.kernel for each in programs.values()])
    with (
        closing(Emulator()) as device,
        closing(find_engine(engine).open(code, device, EngineOptions())) as session,
    ):
        module, buffer = device.load(code), device.allocate(BUFFER_BYTES)
        wanted = {}
        for seed, program in programs.items():
            block = 64 * program.waves
            grid = (block * program.workgroups, 1, 1)
            launch = Launch(
                code.kernel(program.kernel.name), grid, (block, 1, 1), struct.pack("Q", buffer.address)
            )
            schedule = Schedule(seed, hostile=seed % 2 == 1)
            device.write(buffer.address, bytes(BUFFER_BYTES))
            result = model_launch(device, module, launch, schedule)
            assert result.whole, (seed, result.execution.reason)
            wanted[seed] = {(each.space, each.sites) for each in result.conflicts}
            device.write(buffer.address, bytes(BUFFER_BYTES))
            assert session.dispatch(launch, schedule).finished, seed
        evidence = session.result()
    assert not evidence.gaps, evidence.gaps
    for seed, program in programs.items():
        found = {
            (each.space, tuple(sorted({access.offset for access in each.accesses})))
            for each in evidence.findings
            if each.kind in (FindingKind.RACE, FindingKind.MISSING_WAIT)
            and each.space in ("lds", "global")
            and each.accesses[0].kernel == program.kernel.name
        }
        yield seed, wanted[seed], found, code


def assert_agreement(seeds, engine):
    """Gives the number of programs with a race."""
    racy = 0
    for seed, wanted, found, _ in answers(seeds, engine):
        assert found == wanted, f"seed {seed}: {engine} and the reference model name other pairs of sites"
        racy += bool(wanted)
    return racy


def assert_reference_knows(variant, folder):
    path = folder / "case.hsaco"
    path.write_bytes(variant.build())
    job = job_for(variant, path, "exact", Conditions())
    results = [
        each
        for seed in (0, 1)
        for each in model_launches(job, bind(job, InputFile(job)), Schedule(seed, hostile=bool(seed)))
    ]
    found = {(each.kind, each.space) for result in results for each in result.conflicts}
    stated = [each for each in variant.answers[TRUTH][0].patterns if each.space in ("lds", "global")]
    stated = [each for each in stated if each.kind in (FindingKind.RACE, FindingKind.MISSING_WAIT)]
    assert all(result.whole for result in results), variant.name
    assert {(each.kind, each.space) for each in stated if each.required} <= found, variant.name
    assert found <= {(each.kind, each.space) for each in stated}, variant.name
