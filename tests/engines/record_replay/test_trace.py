import random

import pytest

from engines.engine import EngineError
from engines.record_replay import TRACE_MAGIC, is_trace
from engines.record_replay.playback import replay_trace
from engines.record_replay.session import ENGINE
from engines.record_replay.trace import FrameKind, TraceWriter, read_frames
from tests.engines.patching.kernels import patched, programs, run


def record(path, kernel, bug=1):
    return run(ENGINE, patched(ENGINE.name, programs()), kernel, bug=bug, trace=path).engine_result


@pytest.mark.parametrize(("kernel", "bug"), [("lock", 0), ("lock", 1), ("past_end", 1), ("idle", 0)])
def test_a_replay_gives_the_result_of_the_run(tmp_path, kernel, bug):
    engine_result = record(tmp_path / "trace", kernel, bug)
    replayed, code = replay_trace(tmp_path / "trace")
    assert (replayed, code.data) == (engine_result, programs().data)
    assert [path.name for path in tmp_path.iterdir()] == ["trace"] and is_trace(tmp_path / "trace")


def test_any_damage_is_one_sentence(tmp_path):
    path, rng = tmp_path / "trace", random.Random(0)
    record(path, "lock")
    whole = path.read_bytes()
    places = [*range(len(TRACE_MAGIC), 40), *rng.sample(range(40, len(whole)), 20), len(whole) - 1]
    variants = [whole + b"\0", *(whole[:at] for at in places)]
    variants += [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in places]
    for data in variants:
        path.write_bytes(data)
        with pytest.raises(EngineError, match=r"^The trace [^\n]*; record it again\.$"):
            replay_trace(path)


def rewritten(path, change):
    (_, code), *frames = read_frames(path)
    writer = TraceWriter(path, code)
    for kind, content in change(frames):
        writer.write(kind, content)
    writer.close()


@pytest.mark.parametrize("missing", [FrameKind.START, FrameKind.FINISH])
def test_a_missing_frame_is_refused(tmp_path, missing):
    record(tmp_path / "trace", "lock")
    rewritten(tmp_path / "trace", lambda frames: [each for each in frames if each[0] is not missing])
    with pytest.raises(EngineError, match="a dispatch has no"):
        replay_trace(tmp_path / "trace")


def test_unsound_events_under_a_right_checksum_are_a_gap(tmp_path):
    record(tmp_path / "trace", "lock", bug=0)
    rewritten(tmp_path / "trace", lambda frames: [frames[0], (FrameKind.EVENTS, b"\xff" * 64), *frames[1:]])
    assert "damaged" in replay_trace(tmp_path / "trace")[0].gaps[0].text


def test_it_replaces_a_trace_but_no_other_file(tmp_path):
    record(tmp_path / "trace", "lock")
    record(tmp_path / "trace", "lock", bug=0)
    assert not replay_trace(tmp_path / "trace")[0].findings
    (tmp_path / "kernel.hip").write_text("precious")
    for path in (tmp_path / "kernel.hip", tmp_path, tmp_path / "kernel.hip/trace"):
        with pytest.raises(EngineError):
            record(path, "lock")
    assert (tmp_path / "kernel.hip").read_text() == "precious"
