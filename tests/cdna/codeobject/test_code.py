import pickle
import random
import struct
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject, CodeObjectError, Descriptor, Malformed, Unsupported, elf, names
from cdna.codeobject.metadata import decode_document, encode_document
from cdna.toolchain import assemble, compile_hip

SOURCE = """\
#include <hip/hip_runtime.h>
__device__ int counter;
__device__ int *where = &counter;
__device__ __noinline__ int twice(int x) { return 2 * x; }
static __device__ void put(int *p, int v) {
  p[threadIdx.x] = v;
}
namespace ops {
template <class T> __global__ void fill(T *p, int n) {
  put(p, twice(n) + *where + blockDim.x);
}
template __global__ void fill<int>(int *, int);
}
extern "C" __global__ void plain(float *p) { *p = 1; }
"""
FILL = "_ZN3ops4fillIiEEvPT_i"


@pytest.fixture(scope="module")
def code():
    return compile_hip(SOURCE)


def with_header(data, **fields):
    header = elf.Header._make(elf.HEADER.unpack_from(data))._replace(**fields)
    return elf.HEADER.pack(*header) + data[elf.HEADER.size :]


def poked(data, offset, layout, value):
    changed = bytearray(data)
    struct.pack_into(layout, changed, offset, value)
    return bytes(changed)


def test_agrees_with_pyelftools(code, tmp_path):
    (tmp_path / "o").write_bytes(code.data)
    with (tmp_path / "o").open("rb") as file:
        other = ELFFile(file)
        sections = [(each.name, each["sh_addr"], each["sh_size"]) for each in other.iter_sections()]
        tables = [other.get_section_by_name(name) for name in (".dynsym", ".symtab")]
        symbols = [
            (each.name, each["st_value"]) for table in tables for each in list(table.iter_symbols())[1:]
        ]
        places = [each["r_offset"] for each in other.get_section_by_name(".rela.dyn").iter_relocations()]
    assert [(each.name, each.address, each.size) for each in code.sections] == sections
    assert [(each.name, each.address) for each in code.symbols] == symbols
    assert [each.address for each in code.relocations] == places != []


def test_kernels_and_functions(code):
    kernel = code.kernel(FILL)
    assert (code.target, code.abi_version) == ("gfx950", 6)
    assert kernel.entry == code.symbol(FILL).address
    assert kernel.demangled == "void ops::fill<int>(int*, int)"
    assert [(each.offset, each.size, each.pointer) for each in kernel.explicit_args] == [
        (0, 8, True),
        (8, 4, False),
    ]
    assert "hidden_group_size_x" in {each.value_kind for each in kernel.hidden_args}
    assert {each.name for each in code.functions} == {FILL, "plain", "_Z5twicei"}
    assert code.function_at(kernel.entry + 8).name == FILL
    assert code.read(kernel.descriptor_address, 64) == kernel.descriptor.encode()
    assert code.read(code.symbol("counter").address, 4) == bytes(4)
    assert pickle.loads(pickle.dumps(code)).kernels == code.kernels


@pytest.mark.parametrize(
    "glob",
    [FILL, "_ZN3ops*", "fill", "ops::fill", "ops::fill<int>", "*fill<*", "void ops::fill<int>(int*, int)"],
)
def test_globs_fit_every_spelling(code, glob):
    assert [each.name for each in code.select([glob])] == [FILL]


def test_globs_fit_nothing_else(code):
    assert code.select(["fil", "ops", "Plain"]) == ()
    assert len(code.select([])) == 2


def test_a_name_too_long_for_the_demangler_keeps_its_scope():
    name = "_ZN2ck4gemmI" + "i" * 3000 + "EEvv"
    assert names.demangle(name).removeprefix("void ").startswith("ck::gemm")
    assert names.matches(name, "gemm")


@pytest.mark.parametrize("flags", [[], ["-g"], ["-gdwarf-4", "-gline-tables-only"]])
def test_inlined_frames(flags):
    code = compile_hip(SOURCE, flags=flags)
    function = code.function_at(code.kernel(FILL).entry)
    stacks = {code.frames(address) for address in range(function.address, function.end, 4)}
    shapes = {tuple((frame.function, frame.line) for frame in stack) for stack in stacks}
    assert (("put", 6), ("fill<int>", 10)) in shapes
    assert all(stack[-1].file.endswith("/kernel.hip") for stack in stacks if stack)
    assert code.frames(0) == ()


def test_damaged_dwarf_gives_no_frames(code):
    section = code.section(".debug_info")
    damaged = CodeObject(poked(code.data, section.offset + 4, "<H", 99))
    assert code.frames(code.kernel("plain").entry)
    assert damaged.frames(code.kernel("plain").entry) == ()


@pytest.mark.parametrize("version", [4, 5, 6])
def test_versions_and_gfx942(version):
    code = compile_hip(SOURCE, target="gfx942", flags=[f"-mcode-object-version={version}"])
    assert (code.target, code.abi_version, len(code.kernels)) == ("gfx942", version, 2)


@pytest.mark.parametrize("hidden", [None, elf.DT_HASH])
def test_without_a_section_table(code, hidden):
    data = with_header(code.data, e_shoff=0, e_shnum=0, e_shstrndx=0)
    if hidden:
        place = code.section(".dynamic").offset + 16 * list(code.dynamic).index(hidden)
        data = poked(data, place, "<q", 21)
    stripped = CodeObject(data)
    assert stripped.kernels == code.kernels
    assert stripped.relocations == code.relocations
    assert stripped.symbols == tuple(each for each in code.symbols if each.dynamic)


def test_symbols_without_size_reach_the_next_function():
    code = build_kernels([AsmKernel("s_nop 0", name="a"), AsmKernel("s_nop 0", name="b")])
    data = code.data
    for symbol in code.symbols:
        data = poked(data, symbol.offset + 16, "<Q", 0) if symbol.type == elf.STT_FUNC else data
    assert [(each.name, each.size, each.sized) for each in CodeObject(data).functions] == [
        ("a", 256, False),
        ("b", 8, False),
    ]


def test_an_object_whose_only_kernel_is_empty():
    code = compile_hip("__attribute__((global)) void k() { __builtin_unreachable(); }")
    [function] = code.functions
    assert (function.address, code.read(function.address, function.size)) == (code.kernels[0].entry, b"")


def test_a_descriptor_without_metadata_is_a_kernel():
    text = (
        ".text\n.globl k\n.p2align 8\n.type k,@function\nk: s_endpgm\n.rodata\n.p2align 6\n.amdhsa_kernel k\n"
    )
    values = ("next_free_vgpr 1", "next_free_sgpr 1", "accum_offset 4", "kernarg_size 16")
    fields = "".join(f".amdhsa_{value}\n" for value in values)
    [kernel] = assemble(f"{text}{fields}.end_amdhsa_kernel\n").kernels
    assert (kernel.name, kernel.has_metadata, kernel.kernarg_size) == ("k", False, 16)


# LLVM's directive, a value other than its default, and our field.
DIRECTIVES = [
    *[
        (f"user_sgpr_{name}", 1, f"enable_sgpr_{name}")
        for name in ("dispatch_ptr", "queue_ptr", "dispatch_id")
    ],
    ("user_sgpr_private_segment_size", 1, "enable_sgpr_private_segment_size"),
    ("user_sgpr_kernarg_segment_ptr", 0, "enable_sgpr_kernarg_segment_ptr"),
    ("user_sgpr_kernarg_preload_length", 3, "kernarg_preload_length"),
    ("user_sgpr_kernarg_preload_offset", 2, "kernarg_preload_offset"),
    *[(f"system_sgpr_workgroup_id_{axis}", 0, f"enable_sgpr_workgroup_id_{axis}") for axis in "xyz"],
    ("system_sgpr_workgroup_info", 1, "enable_sgpr_workgroup_info"),
    ("system_vgpr_workitem_id", 1, "enable_vgpr_workitem_id"),
    *[(name, 2, name) for name in ("float_round_mode_32", "float_round_mode_16_64")],
    *[
        (name, 1, name)
        for name in ("float_denorm_mode_32", "float_denorm_mode_16_64", "fp16_overflow", "tg_split")
    ],
    *[(name, 1, name) for name in ("uses_dynamic_stack", "enable_private_segment")],
    *[
        (name, 4000, name)
        for name in ("group_segment_fixed_size", "private_segment_fixed_size", "kernarg_size")
    ],
    ("dx10_clamp", 0, "enable_dx10_clamp"),
    ("ieee_mode", 0, "enable_ieee_mode"),
    ("exception_fp_ieee_invalid_op", 1, "enable_exceptions"),
]


def test_each_descriptor_field_is_where_llvm_puts_it():
    kernels = [AsmKernel("", name="base", args=[64])]
    kernels += [
        AsmKernel("", name=field, args=[64], directives={name: value}) for name, value, field in DIRECTIVES
    ]
    code = build_kernels(kernels)
    for _, value, field in DIRECTIVES:
        found = code.kernel(field).descriptor
        moved = {name: getattr(found, name) for name in ("kernel_code_entry_byte_offset", "user_sgpr_count")}
        assert found == replace(code.kernel("base").descriptor, **{field: value}, **moved)
        assert found.user_sgpr_count == sum(map(len, found.user_sgprs.values()))


def test_initial_sgprs_and_the_preload_entry():
    directives = {
        "user_sgpr_dispatch_ptr": 1,
        "user_sgpr_kernarg_preload_length": 3,
        "system_sgpr_workgroup_id_y": 0,
    }
    [kernel] = AsmKernel("", args=[16], directives=directives).build().kernels
    assert kernel.preload_entry == kernel.entry + 256
    assert kernel.descriptor.initial_sgprs == {
        "dispatch_ptr": range(2),
        "kernarg_segment_ptr": range(2, 4),
        "kernarg_preload": range(4, 7),
        "workgroup_id_x": range(7, 8),
        "workgroup_id_z": range(8, 9),
    }


def test_register_counts_encode_as_llvm_does():
    small, large = build_kernels(
        [AsmKernel("", "a"), AsmKernel("", "b", vgprs=130, agprs=20, sgprs=90)]
    ).kernels
    grown = small.descriptor.with_registers(vgprs=130, agprs=20, sgprs=96)
    assert replace(grown, kernel_code_entry_byte_offset=0) == replace(
        large.descriptor, kernel_code_entry_byte_offset=0
    )
    assert (grown.vgprs, grown.agprs, grown.sgprs) == (132, 20, 96)


def test_any_descriptor_round_trips_and_no_field_overflows():
    chance = random.Random(1)
    for _ in range(50):
        data = chance.randbytes(64)
        assert Descriptor.decode(data).encode() == data
    with pytest.raises(ValueError, match="user_sgpr_count"):
        Descriptor(user_sgpr_count=32).encode()


def test_every_truncation_is_malformed(code):
    for size in [*range(70), *range(70, len(code.data), 37), len(code.data) - 1]:
        with pytest.raises(Malformed):
            CodeObject(code.data[:size])


def test_damage_names_its_field(code):
    data, kernel = code.data, code.kernel("plain")
    text = code.header.e_shoff + 64 * code.section(".text").index
    symbols = code.header.e_shoff + 64 * code.section(".dynsym").index
    load = code.header.e_phoff + 56 * 2
    entry = code.file_offset(kernel.descriptor_address) + 16
    damaged = {
        "ELF magic": b"plain text, and more than enough of it to fill the whole of an ELF header",
        "ei_class": with_header(data, ei_class=1),
        "e_machine": with_header(data, e_machine=62),
        "e_phoff": with_header(data, e_phoff=1 << 40),
        "e_shnum": with_header(data, e_shnum=60000),
        "e_shstrndx": with_header(data, e_shstrndx=1),
        "p_filesz": poked(data, load + 40, "<Q", 4),
        "p_memsz": poked(data, code.header.e_phoff + 56 * 4 + 40, "<Q", 1 << 60),
        "p_align": poked(data, load + 48, "<Q", 3),
        "sh_name": poked(data, text, "<I", 1 << 20),
        "sh_addr": poked(data, text + 16, "<Q", 1 << 20),
        "sh_offset": poked(data, text + 24, "<Q", 64),
        "sh_link": poked(data, symbols + 40, "<I", 1),
        "sh_entsize": poked(data, symbols + 56, "<Q", 0),
        "st_name": poked(data, code.symbol("plain").offset, "<I", 1 << 20),
        "st_size": poked(data, code.symbol("plain").offset + 16, "<Q", 1 << 20),
        "nchain": poked(data, code.section(".hash").offset + 4, "<I", 1),
        "symoffset": poked(data, code.section(".gnu.hash").offset + 4, "<I", 2),
        "sh_size": poked(data, code.header.e_shoff + 64 * code.section(".hash").index + 32, "<Q", 16),
        "PT_NOTE": poked(data, code.header.e_shoff + 64 * code.section(".note").index + 4, "<I", 1),
        "r_offset": poked(data, code.relocations[0].offset, "<Q", 1 << 30),
        "n_descsz": poked(data, code.section(".note").offset + 4, "<I", 1 << 20),
        "metadata note": poked(data, code.notes[0].offset, "<Q", 0xFFFFFFFFDD),
        ".symbol": data.replace(b"\xa8plain.kd", b"\xa8other.kd"),
        "kernel_code_entry_byte_offset": poked(data, entry, "<q", 1 << 30),
        "user_sgpr_count": poked(data, entry + 42, "<H", 9),
        "the entry": poked(data, entry, "<q", kernel.descriptor.kernel_code_entry_byte_offset + 4),
    }
    for field, each in damaged.items():
        with pytest.raises(Malformed) as caught:
            CodeObject(each)
        assert field in caught.value.field


def test_a_metadata_value_of_the_wrong_type_is_named(code):
    note = code.notes[0]
    document = decode_document(note)
    document["amdhsa.kernels"][0][".args"][0][".size"] = -1
    changed = encode_document(document)
    with pytest.raises(Malformed, match=r"args\[0\]\.size"):
        CodeObject(code.data.replace(note.data, changed))


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"e_flags": 0x53F}, "gfx90a"), ({"ei_abiversion": 1}, "version is 3"), ({"e_type": 1}, "not linked")],
)
def test_unsupported(code, fields, words):
    with pytest.raises(Unsupported, match=words):
        CodeObject(with_header(code.data, **fields))


def test_random_damage_raises_only_typed_errors(code):
    chance = random.Random(7)
    refused = 0
    for _ in range(600):
        data = bytearray(code.data)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 0x80, 0xFF, chance.randrange(256)])
        try:
            assert CodeObject(bytes(data)).functions is not None
        except CodeObjectError:
            refused += 1
    assert 100 < refused < 600


def test_a_replaced_descriptor_is_the_one_that_the_constructor_makes():
    base = Descriptor(kernarg_size=8, user_sgpr_count=2)
    assert base.user_sgprs == {}
    changed = base.replaced(enable_sgpr_dispatch_ptr=1)
    assert {changed} == {replace(base, enable_sgpr_dispatch_ptr=1)}
    assert changed.user_sgprs == {"dispatch_ptr": range(2)}
    with pytest.raises(TypeError, match="no field colour"):
        base.replaced(colour=1)
