"""Describes each supported GPU. All that differs between them is data here or in the opcode table."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    product: str  # the largest GPU of its kind, which is the one that the emulator presents
    compute_units: int
    lds_bytes: int  # the most that one workgroup can have
    lds_granule: int  # LDS is allocated in blocks of this many bytes
    fnuz_fp8: bool  # fp8 and bf8 are the FNUZ formats, and not OCP's
    converts_to_bf16: bool  # it has v_cvt_pk_bf16_f32
    f64_mfma_passes: int  # of the 16x16x4 shape
    xdl_extra_wait: int  # wait states that the result of an XDL MFMA needs beyond those of gfx942
    wave_size: int = 64
    sgprs: int = 102  # s0 to s101
    vgprs: int = 256  # that an instruction can name; as many AGPRs
    vector_registers: int = 512  # VGPRs and AGPRs of one lane of a SIMD, shared by its waves
    vgpr_granule: int = 8
    simds: int = 4  # in a compute unit
    waves_per_simd: int = 8
    max_workgroup_size: int = 1024

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # targets compare by identity, so pickle them by name


GFX950 = Target(
    "gfx950",
    product="MI355X",
    compute_units=256,
    lds_bytes=160 * 1024,
    lds_granule=1280,
    fnuz_fp8=False,
    converts_to_bf16=True,
    f64_mfma_passes=16,
    xdl_extra_wait=1,
)
GFX942 = Target(
    "gfx942",
    product="MI300X",
    compute_units=304,
    lds_bytes=64 * 1024,
    lds_granule=512,
    fnuz_fp8=True,
    converts_to_bf16=False,
    f64_mfma_passes=8,
    xdl_extra_wait=0,
)
TARGETS = {target.name: target for target in (GFX950, GFX942)}
DEFAULT_TARGET = GFX950.name

# Every AMD GPU, by LLVM's EF_AMDGPU_MACH: the low byte of an ELF header's flags.
_NAMES = {
    0x20: "gfx600", 0x21: "gfx601", 0x22: "gfx700", 0x23: "gfx701", 0x24: "gfx702", 0x25: "gfx703",
    0x26: "gfx704", 0x28: "gfx801", 0x29: "gfx802", 0x2A: "gfx803", 0x2B: "gfx810", 0x2C: "gfx900",
    0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906", 0x30: "gfx908", 0x31: "gfx909", 0x32: "gfx90c",
    0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x36: "gfx1030", 0x37: "gfx1031",
    0x38: "gfx1032", 0x39: "gfx1033", 0x3A: "gfx602", 0x3B: "gfx705", 0x3C: "gfx805", 0x3D: "gfx1035",
    0x3E: "gfx1034", 0x3F: "gfx90a", 0x40: "gfx940", 0x41: "gfx1100", 0x42: "gfx1013", 0x43: "gfx1150",
    0x44: "gfx1103", 0x45: "gfx1036", 0x46: "gfx1101", 0x47: "gfx1102", 0x48: "gfx1200",
    0x49: "gfx1250", 0x4A: "gfx1151", 0x4B: "gfx941", 0x4C: "gfx942", 0x4E: "gfx1201", 0x4F: "gfx950",
    0x51: "gfx9-generic", 0x52: "gfx10-1-generic", 0x53: "gfx10-3-generic", 0x54: "gfx11-generic",
    0x55: "gfx1152", 0x58: "gfx1153", 0x59: "gfx12-generic", 0x5A: "gfx1251", 0x5F: "gfx9-4-generic",
}  # fmt: skip


def target_name(flags: int) -> str:
    machine = flags & 0xFF
    return _NAMES.get(machine, f"AMD GPU {machine:#04x}")
