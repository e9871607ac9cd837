"""waitcheck on compiler output: silent as it stands, and as quick as `exact` to miss a removed wait."""

from collections import Counter
from contextlib import closing
from functools import partial

import pytest

from benchmarks import vendor
from cdna.codeobject import CodeObject
from cdna.device import Schedule
from cdna.emulator import Emulator
from cdna.flow import Program
from cdna.isa import TARGETS, assemble
from engines import exact
from engines.engine import EngineOptions
from engines.findings import FindingKind, Severity
from engines.waitcheck import engine as waitcheck
from fuzz.corpus.cases import TRUTH, load_cases
from fuzz.corpus.trials import Conditions, check
from tests.engines.waitcheck.compiled import iree_objects, triton_examples, triton_objects

pytestmark = pytest.mark.long

CORPORA = {
    "cupy": lambda target: {each.name: each.code() for each in vendor.objects("cupy", target)},
    "triton": triton_objects,
    "iree": iree_objects,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("corpus", CORPORA)
def test_compiler_output_has_no_finding(corpus, target):
    sites = 0
    for name, code in CORPORA[corpus](target).items():
        engine_result = waitcheck.ENGINE.analyze_static(code, EngineOptions())
        assert (name, engine_result.findings[:3], engine_result.gaps) == (name, (), ())
        sites += engine_result.coverage.sites
    print(f"\n{corpus} {target}: {sites:,} sites, no finding")
    assert sites


def correct_cases():
    compiled = [each for each in load_cases() if each.path.suffix == ".hip" and TRUTH in each.answers]
    return [each for each in compiled if str(each.answers[TRUTH][0]) == "pass"]


def without_each_wait(code):
    nop = assemble(TARGETS[code.target], "s_nop 0").raw
    for address, instruction in Program(code).graph(code.kernels[0]):
        if instruction.mnemonic == "s_waitcnt":
            start = code.file_offset(address)
            yield address, CodeObject(code.data[:start] + nop + code.data[start + 4 :])


def errors_of_exact(example, code):
    device = Emulator()
    with closing(device), closing(exact.ENGINE.open(code, device, EngineOptions())) as session:
        session.dispatch(example.launch(code, example.upload(device)), Schedule())
        return [each for each in session.result().findings if each.severity is Severity.ERROR]


def errors_in_case(variant, code):
    report = check(variant, bytes(code.data), "exact", Conditions(schedules=1))
    return [each for each in report.findings if each.severity is Severity.ERROR]


def subjects(language):
    """Each kernel's name, its code, and what gives the errors of `exact` for a mutant of it."""
    if language == "triton":
        for name, example in triton_examples("gfx950").items():
            yield name, CodeObject(example.path.read_bytes()), partial(errors_of_exact, example)
    else:
        for variant in correct_cases():
            yield variant.name, CodeObject(variant.build()), partial(errors_in_case, variant)


@pytest.mark.parametrize("language", ["triton", "hip"])
def test_a_removed_wait_that_matters_is_found(language):
    counts = Counter()
    for name, code, errors_in in subjects(language):
        assert errors_in(code) == [], name
        assert waitcheck.ENGINE.analyze_static(code, EngineOptions()).findings == (), name
        for address, mutant in without_each_wait(code):
            errors = errors_in(mutant)
            early_use = any(
                each.kind is FindingKind.MISSING_WAIT and each.space == "register" for each in errors
            )
            harm = "early use" if early_use else "memory order" if errors else "none seen"
            severities = {
                each.severity for each in waitcheck.ENGINE.analyze_static(mutant, EngineOptions()).findings
            }
            counts[harm, min(severities, default="nothing")] += 1
            if errors and not severities:
                print(f"\nmissed: {name} at {address:#x}: {errors[0].message}")
    for (harm, verdict), count in sorted(counts.items()):
        print(f"\nexact: {harm:14} waitcheck: {verdict:9}{count:5}", end="")
    matter = sum(count for (harm, _), count in counts.items() if harm != "none seen")
    missed = counts["early use", "nothing"] + counts["memory order", "nothing"]
    assert counts["early use", Severity.WARNING] == 0
    assert matter > 100
    assert missed <= matter / 100
