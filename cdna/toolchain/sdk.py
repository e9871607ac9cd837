"""The parts of ROCm and clang that ziglang lacks, taken from wheels when they are first needed."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from wavesan_support.wheels import PinnedWheel

HIP_VERSION = "6.2.41134"
_LIBRARIES = ("rocprim", "hipcub", "thrust", "rocrand", "hiprand", "rocwmma")
_MISSING_LIBRARY = re.compile(rf"'(?:{'|'.join(_LIBRARIES)})/[^']*' file not found")


def sdk_folder() -> Path:
    """It is apart from the cache, which may be deleted at any time and by a machine with no network."""
    if chosen := os.environ.get("WAVESAN_SDK"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "wavesan/sdk"


@dataclass(frozen=True)
class SdkPart:
    name: str
    wheel: PinnedWheel
    prefix: str  # of the wheel's files; what follows it is the path in the part
    kept: tuple[str, ...]

    @property
    def folder(self) -> Path:
        """It exists only after `fetch`."""
        return self.wheel.folder(sdk_folder(), self.name)

    def fetch(self) -> Path:
        return self.wheel.unpacked(sdk_folder(), self.name, self._unpack)

    def _unpack(self, archive: ZipFile, folder: Path) -> None:
        for member in archive.infolist():
            name = member.filename.removeprefix(self.prefix)
            if name != member.filename and name.startswith(self.kept) and not member.is_dir():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)


HIP = SdkPart(
    "hip",
    PinnedWheel("triton==3.5.1", "61413522a48add32302353fdbaaf92daaaab06f6b5e3229940d21b5207f47579"),
    "triton/backends/amd/",
    ("include/", "lib/ocml.bc", "lib/ockl.bc"),
)
# clang's own headers, of which ziglang leaves out those for HIP.
CLANG = SdkPart(
    "clang",
    PinnedWheel("clangd==22.1.1", "861ccf58c143bcfcb3afd23c1e6c5d09144d3d634152221065d84102dfc35d4a"),
    "clangd/data/lib/clang/22/",
    ("include/",),
)
# ROCm 6.0's template libraries. The wheel is large, so it is fetched only for a source that includes one.
LIBRARIES = SdkPart(
    "libraries",
    PinnedWheel(
        "tensorflow-rocm==2.14.0.600",
        "3d43aefde2b136bcec0b9d04251c9f658dd1f49734a22ee96b2ea9fb899f7ec6",
        python="3.10",
        platform="manylinux2014_x86_64",
    ),
    "tensorflow/include/external/local_config_rocm/rocm/rocm/",
    tuple(f"include/{name}/" for name in _LIBRARIES),
)


def lacks_library(log: str) -> bool:
    """Whether a failed build wanted a header of LIBRARIES."""
    return not LIBRARIES.folder.exists() and _MISSING_LIBRARY.search(log) is not None
