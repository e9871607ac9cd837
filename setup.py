"""Builds our libamdhip64.so, the one piece of C, and packs the manual. All else is in pyproject.toml."""

import platform
import re
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

CLIENT = "wavesan/server/client"


class BuildClient(build_ext):
    """Makes the stubs and the version script from the list of entry points."""

    def get_ext_filename(self, fullname):
        return str(Path(*fullname.split(".")).with_suffix(".so"))  # no Python extension, so no ABI tag

    def build_extension(self, extension):
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        listing = Path(CLIENT, "entry_points.txt").read_text()
        groups = [(version, names.split()) for version, names in re.findall(r"\[(.*)\]([^\[]*)", listing)]
        stubs = "".join(f"ENTRY({name})\n" for _, names in groups for name in names)
        script = "".join(
            f"{version} {{ {''.join(f'{name}; ' for name in names)}}};\n"
            for version, names in groups
            if version
        )
        (folder / "entry_points.h").write_text(stubs)
        (folder / "versions.map").write_text(script)
        extension.include_dirs = [str(folder)]
        extension.extra_link_args += [f"-Wl,--version-script={folder / 'versions.map'}"]
        super().build_extension(extension)


class BuildWithManual(build_py):
    """Reports refer to the manual, so a wheel has it as wavesan/docs."""

    def run(self):
        super().run()
        if not self.editable_mode:
            self.copy_tree("docs", str(Path(self.build_lib, "wavesan", "docs")))


client = Extension(
    "wavesan.server.client.libamdhip64",
    sources=[f"{CLIENT}/client.c"],
    depends=[f"{CLIENT}/entry_points.txt", f"{CLIENT}/page_faults.h"],
    extra_compile_args=["-fvisibility=hidden", "-O1", "-g0"],
    extra_link_args=["-Wl,-soname,libamdhip64.so.7", "-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-pthread", "-ldl"],
)
# The stubs rely on the calling convention of the one platform that ROCm supports.
supported = sys.platform == "linux" and platform.machine() == "x86_64"
setup(
    ext_modules=[client] if supported else [],
    cmdclass={"build_ext": BuildClient, "build_py": BuildWithManual},
)
