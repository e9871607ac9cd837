"""The GPUs that we know. What differs between them is data here and in the opcode table."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    machine: int  # EF_AMDGPU_MACH, the low byte of an ELF header's e_flags
    lds_bytes: int  # the most that one workgroup can have
    lds_granule: int  # LDS is allocated in blocks of this many bytes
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


GFX950 = Target("gfx950", machine=0x4F, lds_bytes=160 * 1024, lds_granule=1280)
GFX942 = Target("gfx942", machine=0x4C, lds_bytes=64 * 1024, lds_granule=512)
TARGETS = {target.name: target for target in (GFX950, GFX942)}
