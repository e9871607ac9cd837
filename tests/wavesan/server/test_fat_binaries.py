"""A Python program registers hand-made fat binaries, as a compiler's start-up code would."""

import sys
from io import BytesIO

import msgspec
import pytest

from cdna.asmkernel import AsmKernel
from cdna.codeobject import bundles
from cdna.codeobject.regions import Region
from tests.cdna.codeobject.test_containers import kpack
from tests.wavesan.server.running import run

PROGRAM = """
import ctypes, mmap, struct, sys
hip, word = ctypes.CDLL("libamdhip64.so"), ctypes.c_uint64
with open(sys.argv[1], "rb") as file:
    image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
address = ctypes.addressof(ctypes.c_char.from_buffer(image))
register = getattr(hip, "__hipRegisterFatBinary")
register.restype = word
module = register(struct.pack("4sIPN", sys.argv[2].encode(), 1, address, 1))
getattr(hip, "__hipRegisterFunction")(word(module), word(64), b"", sys.argv[3].encode())
out = word()
hip.hipMalloc(ctypes.byref(out), word(4))
arguments = word(ctypes.addressof(out))
shape = word(1 + 2**32), word(1)
hip.hipLaunchKernel(word(64), *shape, *shape, ctypes.byref(arguments), word(0), word(0))
"""


def kernel(value):
    body = f"""
        s_load_dwordx2 s[4:5], s[0:1], 0
        v_mov_b32 v1, {value}
        s_waitcnt lgkmcnt(0)
        global_store_dword v0, v1, s[4:5]
    """
    return AsmKernel(body, args=("ptr",)).build("gfx950")


def launch(image, content, magic, device="emulator"):
    image.write_bytes(content)
    return run(sys.executable, "-S", "-c", PROGRAM, image, magic, kernel(1).kernels[0].name, device=device)


@pytest.mark.parametrize("magic", ["FPIH", "HIPK"])
def test_the_entry_that_fits_the_devices_features_is_loaded(tmp_path, magic, on):
    objects = {":xnack+": kernel(1), "": kernel(2), ":sramecc+:xnack-": kernel(3)}
    entries = [
        bundles.Entry(f"hipv4-amdgcn-amd-amdhsa--gfx950{features}", Region.of_bytes(code.data))
        for features, code in objects.items()
    ]
    bundles.write_bundle(bundle := BytesIO(), entries)
    report = launch(tmp_path / "app.so", bundle.getvalue(), magic, on)
    assert (report.verdict, [each.object for each in report.dispatches]) == ("pass", [kernel(3).sha256])


def test_a_split_library_gets_its_code_from_the_archive_beside_it(tmp_path):
    reference = {"kernel_name": "lib/app.so", "kpack_search_paths": ["all_@GFXARCH@.kpack"]}
    library = msgspec.msgpack.encode(reference) + b"whatever follows the section"
    report = launch(tmp_path / "app.so", library, "HIPK")
    assert (report.verdict != "pass", "all_@GFXARCH@.kpack" in " ".join(report.gaps)) == (True, True)
    keys = ("lib/app.so#0", "gfx950"), ("lib/app.so#1", "gfx950:xnack+"), ("lib/app.so#1", "gfx950")
    objects = {key: kernel(value).data for value, key in enumerate(keys)}
    (tmp_path / "all_gfx950.kpack").write_bytes(kpack(objects, compressed=True))
    report = launch(tmp_path / "app.so", library, "HIPK")
    assert (report.verdict, [each.object for each in report.dispatches]) == ("pass", [kernel(2).sha256])
