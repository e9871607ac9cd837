"""Checks a device's health: whether it runs a plain kernel, with no instrumentation in the way."""

import os
import shutil
import struct
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from cdna.asmkernel import AsmKernel
from cdna.codeobject import TARGETS
from cdna.device import Device, DeviceError, Launch, Schedule
from wavesan.devices import gpus
from wavesan.devices.access import open_device
from wavesan.devices.environment import clean_environment
from wavesan.recipe.model import DeviceName
from wavesan_support.bounded import Limits, run_command

_LIMITS = Limits(seconds=120, memory=None)
_ITEMS, _BLOCK = 256, 128
_SMOKE = f"""
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_mul_i32 s2, s2, {_BLOCK}
    v_add_u32 v0, s2, v0
    v_lshlrev_b32 v1, 2, v0
    v_add_u32 v0, 1, v0
    s_waitcnt lgkmcnt(0)
    global_store_dword v1, v0, s[4:5]
"""


class Probe(Struct, frozen=True):
    name: str
    ok: bool
    detail: str


def probe_emulator() -> list[Probe]:
    return [_smoke(DeviceName.EMULATOR, clean_environment(os.environ))]


def probe_gpu(gpu: gpus.Gpu) -> list[Probe]:
    """The caller holds the GPU's lock."""
    env = clean_environment(os.environ) | gpu.env | {gpus.HELD: gpu.name}
    first = _rocminfo(env)
    return [first, _smoke(DeviceName.HIP, env)] if first.ok else [first]


def complaint(probes: Sequence[Probe]) -> str:
    """Empty for a healthy device."""
    return next((f"{probe.name}: {probe.detail}" for probe in probes if not probe.ok), "")


def _rocminfo(env: dict[str, str]) -> Probe:
    usual = Path(env.get("ROCM_PATH", "/opt/rocm"), "bin")
    program = shutil.which("rocminfo", path=f"{env.get('PATH', os.defpath)}{os.pathsep}{usual}")
    if program is None:
        return Probe("rocminfo", True, "It is not installed, so the smoke kernel alone decides.")
    worked, output = _run([program], env)
    if not worked:
        return Probe("rocminfo", False, output)
    lines = (line.split() for line in output.splitlines())
    targets = [
        words[1] for words in lines if len(words) == 2 and words[0] == "Name:" and words[1][:3] == "gfx"
    ]
    return Probe("rocminfo", bool(targets), f"It lists {', '.join(targets) or 'no GPU'}.")


def _smoke(device: DeviceName, env: dict[str, str]) -> Probe:
    worked, output = _run([sys.executable, "-P", "-m", __spec__.name, device], env)
    return Probe("smoke kernel", worked, "It gave the right output." if worked else output)


def _run(command: list[str], env: dict[str, str]) -> tuple[bool, str]:
    """Whether it succeeded, and then its output, or else a sentence on why not."""
    try:
        run = run_command(command, _LIMITS, env=env)
    except OSError as error:
        return False, f"It cannot start: {error.strerror}."
    if not run.finished:
        return False, f"It {run.reason}."
    if run.value:
        return False, (run.log.strip().splitlines() or [f"It exited with status {run.value}."])[-1].strip()
    return True, run.log


def _run_smoke_kernel(device: Device) -> None:

    refusals = []
    for target in TARGETS:
        code = AsmKernel(_SMOKE, args=("ptr",)).build(target)
        try:
            module = device.load(code)
            break
        except DeviceError as error:
            refusals.append(error)
    else:
        raise refusals[0]
    with ExitStack() as stack:
        stack.callback(module.unload)
        out = device.allocate(4 * _ITEMS)
        stack.callback(device.free, out)
        launch = Launch(code.kernels[0], (_ITEMS, 1, 1), (_BLOCK, 1, 1), struct.pack("<Q", out.address))
        completion = device.dispatch(module, launch, Schedule())
        if not completion.finished:
            raise DeviceError(completion.reason)
        if device.read(out.address, out.size) != struct.pack(f"<{_ITEMS}I", *range(1, _ITEMS + 1)):
            raise DeviceError("It ran, but its output is wrong.")


def _main(name: str) -> str | None:
    try:
        with open_device(DeviceName(name)) as device:
            _run_smoke_kernel(device)
    except DeviceError as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
