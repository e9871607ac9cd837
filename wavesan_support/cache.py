"""Where results that can be made again are kept between runs."""

import os
from pathlib import Path


def cache_folder(topic: str) -> Path:
    """A folder under `$WAVESAN_CACHE`, or else under the XDG cache folder. It may not exist yet."""
    if chosen := os.environ.get("WAVESAN_CACHE"):
        return Path(chosen) / topic
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wavesan" / topic
