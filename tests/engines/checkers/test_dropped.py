import numpy as np
import pytest

from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.checkers.bounds import OutOfBounds
from engines.checkers.dropped import LdsOutOfRange, WidenedLoad, WrappedOffset
from tests.cdna.emulator.harness import WAIT, build, descriptor, run, save, zeros
from tests.engines.checkers.launching import findings

FILL = "ds_write_b32 v2, v1\n"
NEXT = f"{FILL}ds_read_b32 v3, v2 offset:4\n{WAIT}\n"
DIFFERENCE = f"ds_read_b32 v3, v2 offset:256\n{WAIT}\nv_sub_u32_dpp v3, v3, v3 row_ror:1"
LOAD = "buffer_load_dword v3, v4, s[16:19], {} offen\n"
STORE = "buffer_store_dword v1, v4, s[16:19], 0 offen\n"
UNBOUNDED, BOUNDED = descriptor(0x7FFFFFFE), descriptor(256)
PREVIOUS, WRAPPED = "v_add_u32 v4, -4, v2\n", "v_add_u32 v4, 0x80100000, v2\n"


def faults(body):
    return run(build(body, lds=256), zeros(), zeros()).execution.faults


def masked(constant, then=""):
    """Lanes from 32 on get the constant."""
    return f"v_mov_b32 v5, {constant}\nv_cmp_gt_u32 vcc, 32, v1\nv_cndmask_b32 v4, v5, v2, vcc\n{then}\n"


@pytest.mark.parametrize(
    ("body", "kind", "is_read"),
    [
        (NEXT + save("v3"), LdsOutOfRange, True),
        (
            DIFFERENCE + save("v3"),
            LdsOutOfRange,
            True,
        ),
        ("ds_write_b32 v2, v1 offset:4", LdsOutOfRange, False),
        (FILL + "ds_add_u32 v2, v1 offset:4", LdsOutOfRange, False),
        (UNBOUNDED + PREVIOUS + LOAD.format(0) + save("v3"), WrappedOffset, True),
        (UNBOUNDED + WRAPPED + LOAD.format(0) + save("v3"), WrappedOffset, True),
        (BOUNDED + PREVIOUS + STORE, WrappedOffset, False),
        (BOUNDED + masked(0x80000000, "v_sub_u32 v4, -64, v4") + STORE, WrappedOffset, False),
        (UNBOUNDED + masked(-1, "v_add_u32 v4, -11, v4\nv_and_b32 v4, -4, v4") + STORE, WrappedOffset, False),
        (
            UNBOUNDED + "v_mov_b32 v4, v2\ns_sub_u32 s20, s2, 64\n" + LOAD.format("s20") + save("v3"),
            WrappedOffset,
            True,
        ),
        (UNBOUNDED + "v_add_u32 v2, -4, v2\n" + masked(0x80000000) + STORE, WrappedOffset, False),
    ],
)
def test_a_lost_store_and_a_used_zero_are_faults(body, kind, is_read):
    (fault,) = faults(body)
    assert isinstance(fault, kind) and (fault.use is not None, fault.origin != fault.site) == (
        is_read,
        is_read,
    )


@pytest.mark.parametrize(
    "body",
    [
        NEXT,
        NEXT + "v_cmp_gt_u32 vcc, 63, v1\nv_cndmask_b32 v3, 0, v3, vcc" + save("v3"),
        masked(0xF00000) + "ds_write_b32 v4, v1",
        masked(0xF00000) + "v_mov_b64 v[6:7], 0\nds_write_b64 v4, v[6:7]",
        UNBOUNDED + PREVIOUS + LOAD.format(0) + WAIT,
        *(UNBOUNDED + masked(each) + STORE for each in (0x80000000, 0x7FFFFFFF, -1, -16, 0xC0000000)),
        UNBOUNDED + masked(0x80000000, "v_add_u32 v4, 16, v4") + LOAD.format(0) + save("v3"),
        UNBOUNDED + masked(0x3FFFFFFF, "v_lshlrev_b32 v4, 2, v4").replace("v5, v2", "v5, v1") + STORE,
        BOUNDED + "v_add_u32 v4, 128, v2\n" + STORE,
        descriptor(0) + PREVIOUS + STORE,
    ],
)
def test_masks_and_unused_values_are_no_faults(body):
    assert faults(body) == ()


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
def test_a_negative_offset_names_its_buffer(engine):
    device, code = Emulator(), build(UNBOUNDED + PREVIOUS + LOAD.format(0) + save("v3"))
    buffers = device.allocate(256), device.allocate(256, "signal")
    (finding,) = findings(code, code.kernels[0].name, device, *buffers, engine=engine)
    assert (finding.severity, finding.bytes.buffer, finding.bytes.start) == ("error", "signal", -4)


@pytest.mark.parametrize(("element", "one"), [("_Float16", np.float16(64)), ("short", np.int16(64))])
def test_a_narrow_atomic_reaches_the_last_element_of_an_odd_number(element, one):
    code = compile_hip(f"""
        #include <hip/hip_runtime.h>
        extern "C" __global__ void add({element} *out, long at) {{
          __hip_atomic_fetch_add(out + at, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
        }}""")
    device = Emulator()
    out = device.allocate(6, "out")
    assert findings(code, "add", device, out, 2) == ()
    assert device.read(out.address + 4, 2) == one.tobytes()
    assert {each.kind for each in findings(code, "add", device, out, 3)} == {"out-of-bounds"}


@pytest.mark.parametrize(
    ("access", "is_fault"),
    [
        ("v_mov_b32 v4, 0x3c00\nglobal_atomic_pk_add_f16 v3, v4, s[8:9]", False),
        ("v_mov_b32 v4, 0x3c003c00\nglobal_atomic_pk_add_f16 v3, v4, s[8:9]", True),
        ("v_mov_b32 v4, 1\nglobal_atomic_add v3, v4, s[8:9]", True),
        ("global_load_dword v4, v3, s[8:9]", True),
    ],
)
def test_only_such_an_atomic_may_overhang(access, is_fault):
    found = run(f"v_mov_b32 v3, 4\n{access}\n{WAIT}", zeros(3, np.float16)).execution.faults
    assert [type(each) for each in found] == [OutOfBounds] * is_fault


@pytest.mark.parametrize(
    ("use", "is_fault"),
    [
        ("v_mov_b32 v3, s21", False),
        ("s_and_b32 s22, s22, 0xffff\nv_mov_b32 v3, s22", False),
        ("v_mov_b32 v3, s22", True),
        ("v_mov_b32 v3, s23", True),
    ],
)
def test_an_aligned_scalar_load_may_run_over_the_end_if_those_bytes_are_not_used(use, is_fault):
    body = f"s_load_dwordx4 s[20:23], s[10:11], 0\n{WAIT}\n{use}" + save("v3")
    found = run(body, zeros(), zeros(5, np.uint16)).execution.faults
    assert [type(each) for each in found] == [WidenedLoad] * is_fault
