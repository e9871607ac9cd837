import os
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from wavesan_support import cache, sources
from wavesan_support.cache import DiskCache
from wavesan_support.sources import hash_sources


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "CAP_BYTES", 16 * 4096)
    return tmp_path / "cache"


def test_the_least_recently_used_entries_go_first_whatever_their_folder(folder):
    (folder / "fuzz").mkdir(parents=True)
    (folder / "fuzz/corpus").write_bytes(bytes(1 << 20))
    source = DiskCache.SOURCES.as_file("kernel.s", b"s_endpgm")
    DiskCache.NATIVE.keep("used", b"code")
    for path in (source, folder / "native/used"):
        os.utime(path, (1, 1))
    assert DiskCache.NATIVE.fetch("used") == b"code"
    for index in range(15):
        DiskCache.PATCHED.keep(str(index), b"result")
    assert not source.parent.exists() and (folder / "fuzz/corpus").exists()
    assert DiskCache.NATIVE.fetch("used") == b"code"
    DiskCache.PATCHED.keep("huge", bytes(cache.CAP_BYTES))
    assert len(list((folder / "patched").iterdir())) == 15


def test_readers_see_whole_entries_or_none_while_others_evict(folder):
    def work(thread):
        for index in range(40):
            key = str((index * 7 + thread) % 24)
            assert DiskCache.NATIVE.fetch(key) in (None, key.encode() * 999)
            DiskCache.NATIVE.keep(key, key.encode() * 999)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    DiskCache.NATIVE.keep("last", b"")
    assert 8 <= len(list((folder / "native").iterdir())) <= 16


FILES = {
    "__init__.py": "",
    "top.py": "from outer import (  # a comment (in brackets)\n  a as b,\n)\ndef f():\n    import outer.late",
    "a.py": "import os\nfrom .inner import name",
    "inner/__init__.py": "from ..deep import *",
    "deep.py": "",
    "late.py": "",
    "table.txt": "",
    "unused.py": "",
}


@pytest.mark.parametrize("changed", list(FILES)[1:])
def test_a_hash_covers_what_is_imported_and_no_more(tmp_path, monkeypatch, changed):
    for name, text in FILES.items():
        path = tmp_path / "outer" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        os.utime(path, (1, 1))
    monkeypatch.syspath_prepend(tmp_path)
    before, whole = hash_sources("outer.top"), hash_sources("outer")
    assert before.is_current and hash_sources("outer.top") == before
    (tmp_path / "outer" / changed).write_text(FILES[changed] + "\n")
    after = hash_sources("outer.top")
    assert (after.digest == before.digest) == after.is_current == (changed == "unused.py")
    assert hash_sources("outer").digest != whole.digest


def test_code_without_a_file_is_never_current():
    assert not hash_sources("no_such_module").is_current


def test_imports_are_followed_through_every_layer():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert set(sources.PACKAGES) == set(project["tool"]["importlinter"]["root_packages"])
