import os
import subprocess
import sys

SCRIPT = """
import sys
from cdna import native
from cdna.emulator.core.control import control_handler
from cdna.emulator.handler import HandlerVariant
from cdna.emulator.handlers import load_handlers

with native.on_compile(lambda: print("compiled")):
    addresses = load_handlers(HandlerVariant(control_handler, (name,)) for name in sys.argv[1:])
assert all(addresses.values()) and len(addresses) == len(sys.argv) - 1
"""


def compilations(cache, *names):
    environment = os.environ | {"WAVESAN_CACHE": str(cache)}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *names], env=environment, capture_output=True, text=True, check=True
    )
    return done.stdout.count("compiled")


def test_a_variant_is_compiled_once_and_again_if_its_pack_is_lost(tmp_path):
    assert compilations(tmp_path, "s_nop", "s_setvskip") == 1
    assert compilations(tmp_path, "s_setvskip") == 0
    for file in (tmp_path / "native").iterdir():
        file.write_bytes(b"damaged")
    assert compilations(tmp_path, "s_setvskip") == 1
