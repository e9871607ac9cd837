"""The path of large objects gives the bytes and the problems that the plain one gives."""

import os
import random
from dataclasses import replace

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from patcher import parallel, processes, spool, worker
from patcher.emit import image
from patcher.emit.code import Emitter
from patcher.outcome import Outcome, PatchRequest
from patcher.probes import find_instrumenter
from patcher.rewrite import RewriteOptions, rewrite
from patcher.validate import ValidationCheck, untouched, validate
from patcher.validate.kernel import Validation
from tests.patcher.harness import STORE_V1
from wavesan_support.serve import Reporter

ENGINE = find_instrumenter("record-replay")
CALL = "s_getpc_b64 s[8:9]\ns_add_u32 s8, s8, f@rel32@lo+4\ns_addc_u32 s9, s9, f@rel32@hi+12\n"
CODE = build_kernels(
    [
        *(AsmKernel("v_mov_b32 v1, 7\n" + STORE_V1 * n, name=f"k{n}", args=("ptr",)) for n in (3, 1, 2)),
        AsmKernel("s_nop 0", name="idle"),
        AsmKernel(
            f"{CALL}s_swappc_b64 s[10:11], s[8:9]{STORE_V1}", name="calls", after="f: s_setpc_b64 s[10:11]"
        ),
    ]
)


def patch(count=0):
    answer, problems = parallel.patch(CODE, ENGINE, (), RewriteOptions(), lambda *_: None, processes=count)
    return replace(answer, data=answer.data[:]), problems


@pytest.mark.parametrize("count", [0, 2])
def test_freeing_caches_and_replacing_processes_changes_no_byte(monkeypatch, count):
    expected = rewrite(CODE, ENGINE)
    monkeypatch.setattr(parallel, "_BETWEEN_TRIMS", -1)
    monkeypatch.setattr(processes, "_MOST_GROWTH", -(1 << 40))
    for module in (untouched, spool):
        monkeypatch.setattr(module, "_CHUNK", 40)
    assert patch(count) == (expected, [])


@pytest.mark.parametrize("large", [1, 1 << 30])
def test_an_input_that_is_kept_in_a_file_gives_the_same_bytes(monkeypatch, tmp_path, large):
    monkeypatch.setattr(worker, "_LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(parallel, "_LARGE", large)
    result = worker.patch_file(CODE.data, tmp_path / "draft", PatchRequest(), reporter=Reporter())
    assert result.outcome is Outcome.MODIFIED
    assert (tmp_path / "draft").read_bytes() == rewrite(CODE, ENGINE).data
    assert {each.name for each in tmp_path.rglob("*")} == {"draft", "parts"}


def test_only_a_copy_that_depends_on_its_address_is_checked_after_linking(monkeypatch):
    check, checked = Validation.check, []
    monkeypatch.setattr(
        Validation,
        "check",
        lambda self, claim, *rest: checked.append(claim.name) or check(self, claim, *rest),
    )
    assert patch()[1] == []
    assert checked == ["calls"]


def test_a_fault_of_the_emitter_is_reported_at_its_final_address(monkeypatch):
    emit, seven, eight = Emitter.emit, bytes.fromhex("8702027e"), bytes.fromhex("8802027e")

    def faulty(*arguments):
        emitted = emit(*arguments)
        return replace(emitted, code=emitted.code.replace(seven, eight))

    monkeypatch.setattr(Emitter, "emit", faulty)
    answer, problems = patch()
    assert [each.check for each in problems] == [ValidationCheck.INSTRUCTIONS] * 3
    assert problems == validate(CODE.data, answer.data)


def test_damage_after_a_proof_is_found_as_it_is_without_proofs(monkeypatch):
    good, generator, found = CodeObject(rewrite(CODE, ENGINE).data), random.Random(0), set()
    text, note = good.section(image.TEXT_SECTION), good.notes[0]
    places = generator.sample(range(text.offset, text.offset + text.size - 1024), 25)
    descriptor = good.file_offset(good.kernel("k1").descriptor_address)
    places += [descriptor + at for at in (4, 17, 44, 48, 49, 52, 56)]
    places.append(note.offset + note.data.index(b".sgpr_count") + len(".sgpr_count"))
    for place in places:
        data = bytearray(good.data)
        data[place] ^= 1 << generator.randrange(6)
        monkeypatch.setattr(image, "image_parts", lambda *_, data=data: iter([data]))
        problems = patch()[1]
        assert problems == validate(CODE.data, bytes(data))
        found |= {each.check for each in problems}
    assert {ValidationCheck.DESCRIPTOR, ValidationCheck.METADATA, ValidationCheck.PROLOGUE} < found


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_every_batch_is_done_once(count):
    assert sorted(processes.answers(lambda n: n * n, range(9), count, abs)) == [n * n for n in range(9)]


def test_a_process_that_has_grown_is_replaced_once_it_has_done_enough(monkeypatch):
    monkeypatch.setattr(processes, "_WORTHWHILE", 3)
    monkeypatch.setattr(processes, "_GROWTH", 8 << 20)
    kept = []
    sizes = [0, 256 << 20, 0, 0, 0, 0, 0]  # more than the heap of a long test run has free
    ids = list(processes.answers(lambda size: kept.append(b"x" * size) or os.getpid(), sizes, 1, lambda _: 1))
    assert ids == ids[:1] * 3 + ids[3:4] * 4 and ids[0] != ids[3]


@pytest.mark.parametrize(
    ("work", "error"), [(lambda n: 1 // n, ZeroDivisionError), (os._exit, ChildProcessError)]
)
def test_the_failure_of_a_process_is_raised(work, error):
    with pytest.raises(error):
        list(processes.answers(work, [1, 0, 2], 2, abs))
