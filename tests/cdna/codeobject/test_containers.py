import hashlib
import io
import os
import struct
import subprocess
import tracemalloc
import zipfile

import msgspec
import pytest
import zstandard

from cdna import toolchain
from cdna.asmkernel import AsmKernel
from cdna.codeobject import Malformed, NoSuchObject, Unreadable, Unsupported
from cdna.codeobject.bundles import Entry, write_bundle
from cdna.codeobject.compression import ZLIB, ZSTD, Compression
from cdna.codeobject.containers import ContainerKind, load, load_bytes
from cdna.codeobject.regions import CHUNK, Region

PREFIX = "hipv4-amdgcn-amd-amdhsa--"
PACKINGS = [None, Compression(1, ZLIB), Compression(1, ZSTD), Compression(2, ZSTD), Compression(3, ZSTD)]


def kernel(name="k", target="gfx950"):
    return AsmKernel("s_nop 0", name=name).build(target).data


def bundle(objects, packing=None):
    entries = [Entry("host-x86_64-unknown-linux-gnu-", Region.of_bytes(b""))]
    entries += [Entry(PREFIX + target, Region.of_bytes(data)) for target, data in objects.items()]
    out = io.BytesIO()
    write_bundle(out, entries, packing)
    return out.getvalue()


def mixed(packing=None, name="k"):
    return bundle(
        {"gfx90a": b"other", "gfx942:xnack-": kernel(name, "gfx942"), "gfx950": kernel(name)}, packing
    )


def host_binary(folder, bundles, section=".hip_fatbin"):
    lines = [f'.section {section},"a"']
    for index, data in enumerate(bundles):
        (folder / f"{index}.bin").write_bytes(data)
        lines += [".p2align 12" * (section == ".hip_fatbin"), f'.incbin "{index}.bin"']
        lines += [".byte 0"] * (section != ".rocm_kpack_ref")
    (folder / "host.s").write_text("\n".join([*lines, ""]))
    for command in ("clang -target x86_64-linux-gnu -c host.s -o host.o", "ld.lld -shared host.o -o host.so"):
        subprocess.run([toolchain.zig(), *command.split()], cwd=folder, check=True)
    return folder / "host.so"


def test_the_plain_layout_is_clangs():
    data = bundle({"gfx950": b"abc"})
    identity = b"hipv4-amdgcn-amd-amdhsa--gfx950"
    assert data.startswith(b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 2))
    assert struct.pack("<QQQ", 4096, 3, len(identity)) + identity in data
    assert data[4096:] == b"abc"


@pytest.mark.parametrize(("version", "sizes"), [(2, "<II"), (3, "<QQ")])
def test_reads_a_compressed_header_made_by_hand(version, sizes):
    plain = mixed()
    payload = zstandard.compress(plain)
    total = 16 + struct.calcsize(sizes) + len(payload)
    header = b"CCOB" + struct.pack("<HH", version, 1) + struct.pack(sizes, total, len(plain))
    [member] = load_bytes(header + hashlib.md5(plain).digest()[:8] + payload).pick()
    assert member.data() == kernel()


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_rebuilt_bundle_differs_only_in_what_was_replaced(packing):
    container = load_bytes(mixed(packing))
    assert [each.target for each in container.members] == ["gfx90a", "gfx942", "gfx950"]
    out = io.BytesIO()
    container.rebuild(out, {1: Region.of_bytes(b"x" * 3_000_000)})
    again = load_bytes(out.getvalue())
    assert again.bundle.compression == packing
    assert [each.id for each in again.bundle.entries] == [each.id for each in container.bundle.entries]
    assert [each.data() for each in reversed(again.members)] == [kernel(), b"x" * 3_000_000, b"other"]


def test_picking():
    container = load_bytes(mixed())
    older = container.members[1]
    assert [each.target for each in container.pick()] == ["gfx950"]
    assert container.pick("gfx942") == container.pick(None, older.sha256[:8].upper()) == (older,)
    assert load_bytes(bundle({"gfx942": older.data()})).pick()[0].target == "gfx942"
    for choice in [("gfx90a", None), (None, "zz"), (None, ""), ("gfx950", older.sha256)]:
        with pytest.raises(NoSuchObject):
            container.pick(*choice)
    with pytest.raises(Unsupported, match="gfx1100"):
        load_bytes(bundle({"gfx1100": b"x"})).pick()


def test_an_entry_must_hold_what_it_says():
    with pytest.raises(Malformed, match="holds an object for gfx942"):
        load_bytes(bundle({"gfx950": kernel(target="gfx942")})).pick()[0].code()


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_damaged_bundle_never_gives_other_bytes(packing):
    data = mixed(packing)
    for size in [*range(5, 200, 7), len(data) // 2, len(data) - 9]:
        with pytest.raises(Malformed):
            load_bytes(data[:size]).pick()[0].data()
    for position in range(8, len(data), 29) if packing else ():
        damaged = data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]
        try:
            assert load_bytes(damaged).members[2].data() == kernel()
        except (Malformed, Unsupported, IndexError):
            continue


def test_limits_refuse_before_any_work():
    packed = mixed(Compression(3, ZSTD))
    with pytest.raises(Unsupported, match="decompressed size"):
        load_bytes(packed[:16] + struct.pack("<Q", 1 << 50) + packed[24:])
    with pytest.raises(Malformed, match="table"):
        load_bytes(b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 1 << 60))


def test_memory_does_not_follow_the_size_of_the_file(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        zeros = Region(lambda offset, size: bytes(size), 0, 100 << 20)
        entries = [Entry(PREFIX + "gfx90a", zeros), Entry(PREFIX + "gfx950", Region.of_bytes(kernel()))]
        write_bundle(file, entries, Compression(3, ZSTD))
    tracemalloc.start()
    try:
        assert load(tmp_path / "big").pick()[0].code().kernels[0].name == "k"
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_host_binary_with_bundles_of_every_kind(tmp_path):
    path = host_binary(tmp_path, [mixed(packing, f"k{index}") for index, packing in enumerate(PACKINGS)])
    for file in (path, tmp_path / "host.o"):
        container = load(file)
        assert (container.kind, len(container.members)) == (ContainerKind.HOST, 15)
        assert [each.code().kernels[0].name for each in container.pick()] == ["k0", "k1", "k2", "k3", "k4"]
    with pytest.raises(Malformed):
        load_bytes(path.read_bytes()[:20000])
    with pytest.raises(Unsupported, match="hip_fatbin"):
        load(host_binary(tmp_path, [])).pick()


@pytest.mark.parametrize("zipped", ["true", "false"])
def test_a_module_from_iree(zipped):
    from iree import compiler

    text = "func.func @f(%a: tensor<64xf32>) -> tensor<64xf32> {"
    text += "%r = arith.addf %a, %a : tensor<64xf32>\nreturn %r : tensor<64xf32> }"
    flags = [
        "--iree-hal-target-device=hip",
        "--iree-rocm-target=gfx950",
        f"--iree-vm-emit-polyglot-zip={zipped}",
    ]
    data = compiler.compile_str(text, extra_args=flags)
    container = load_bytes(data)
    assert container.kind is ContainerKind.VMFB
    assert [each.code().kernels[0].name[:12] for each in container.pick()] == ["f_dispatch_0"]
    with pytest.raises(Malformed):
        load_bytes(data[: len(data) // 2])


def test_files_that_hold_no_code(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("readme", "text")
    with pytest.raises(Unsupported, match="no HIP executable"):
        load(tmp_path / "a.zip").pick()
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "missing", tmp_path / "pipe"):
        with pytest.raises(Unreadable):
            load(path)


def test_objects_embedded_as_plain_data_are_found(tmp_path):
    decoys = [kernel()[:64], b"CCOB\x02\x00" + bytes(40)]
    across_chunks = bytes(CHUNK - sum(len(each) + 1 for each in decoys) - 4)
    parts = [*decoys, across_chunks, kernel("raw"), mixed(None, "plain"), mixed(PACKINGS[-1], "packed")]
    members = load(host_binary(tmp_path, parts, ".rodata")).pick()
    assert [each.data() for each in members] == [kernel("raw"), kernel("plain"), kernel("packed")]


def kpack(objects, compressed):
    """`objects` is by library and target."""
    toc = {}
    for ordinal, (library, target) in enumerate(objects):
        toc.setdefault(library, {})[target] = {"type": "hsaco", "ordinal": ordinal}
    if compressed:
        frames = [zstandard.compress(each) for each in objects.values()]
        blob = struct.pack("<I", len(frames)) + b"".join(struct.pack("<I", len(f)) + f for f in frames)
        table = {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(blob)}
    else:
        blob = b"".join(objects.values())
        table = {"blobs": [{"offset": 64 + blob.index(each), "size": len(each)} for each in objects.values()]}
    header = struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(blob))
    return header + blob + msgspec.msgpack.encode(table | {"toc": toc})


@pytest.mark.parametrize("compressed", [False, True])
def test_a_kpack_archive_and_the_library_that_was_split_into_it(tmp_path, compressed):
    objects = {("lib/a.so#0", "gfx950:xnack-"): kernel("a"), ("lib/b.so#0", "gfx950"): kernel("b")}
    archive = kpack(objects, compressed)
    assert [each.data() for each in load_bytes(archive).pick()] == list(objects.values())
    reference = {"kernel_name": "lib/b.so", "kpack_search_paths": [".kpack/all_@GFXARCH@.kpack"]}
    library = host_binary(tmp_path, [msgspec.msgpack.encode(reference)], ".rocm_kpack_ref")
    with pytest.raises(Unsupported, match="all_@GFXARCH@"):
        load(library)
    (tmp_path / ".kpack").mkdir()
    (tmp_path / ".kpack/all_gfx950.kpack").write_bytes(archive)
    assert [each.data() for each in load(library).pick()] == [kernel("b")]
    for damaged in (archive[:-3], archive[:20], archive[:80] + bytes(300) + archive[380:]):
        with pytest.raises(Malformed):
            load_bytes(damaged).pick()[0].code()
