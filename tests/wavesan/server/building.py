"""Builds whole HIP programs with `wavesan cc`."""

from pathlib import Path

from cdna.codeobject import bundles
from cdna.codeobject.regions import Region
from wavesan.cc import driver

PROGRAMS = Path(__file__).parent / "programs"


def cc(*arguments):
    assert driver.run(list(map(str, arguments))) == 0


def build_program(source, folder, *flags, target="gfx950", edit=None):
    """`edit` takes the code object's bytes and gives those to embed."""
    program, flags = folder / source.stem, ("-O1", f"--offload-arch={target}", *flags)
    if edit:
        cc(source, *flags, "--genco", "--no-gpu-bundle-output", "-o", folder / "device.hsaco")
        device = Region.of_bytes(edit((folder / "device.hsaco").read_bytes()))
        entries = [
            bundles.Entry("host-x86_64-unknown-linux-gnu-", Region.of_bytes(b"")),
            bundles.Entry("hipv4-amdgcn-amd-amdhsa--gfx950", device),
        ]
        with (folder / "fat.bin").open("wb") as file:
            bundles.write_bundle(file, entries)
        flags += ("--offload-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", folder / "fat.bin")
    cc(source, *flags, "-o", program)
    return program


def line_of(source, mark):
    """The number of the line that ends in the comment `// mark`."""
    return next(n for n, line in enumerate(source.read_text().splitlines(), 1) if line.endswith(f"// {mark}"))
