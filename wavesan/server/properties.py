"""What the emulated GPU says of itself, to HIP, torch and Triton alike."""

from typing import Any

from cdna.target import Target

MEMORY_BYTES = 256 << 30  # address space: only what is touched takes any


def architecture(target: Target) -> str:
    return f"{target}:sramecc+:xnack-"


def device_properties(target: Target) -> dict[str, Any]:
    """The numbers of hipDeviceProp_t, by their names there."""
    registers = target.vector_registers * target.wave_size * target.simds
    lds = ("sharedMemPerBlock", "sharedMemPerBlockOptin", "sharedMemPerMultiprocessor")
    abilities = (
        "canMapHostMemory",
        "concurrentKernels",
        "unifiedAddressing",
        "managedMemory",
        "cooperativeLaunch",
    )
    return {
        "major": int(target.name[3]),
        "minor": int(target.name[4]),
        "totalGlobalMem": MEMORY_BYTES,
        **dict.fromkeys((*lds, "maxSharedMemoryPerMultiProcessor"), target.lds_bytes),
        **dict.fromkeys(("regsPerBlock", "regsPerMultiprocessor"), registers),
        **dict.fromkeys(("memPitch", "totalConstMem"), 2**31 - 1),
        **dict.fromkeys(
            (*abilities, "concurrentManagedAccess", "hostRegisterSupported", "memoryPoolsSupported"), 1
        ),
        "warpSize": target.wave_size,
        "maxThreadsPerBlock": target.max_workgroup_size,
        "maxThreadsDim": (target.max_workgroup_size,) * 3,
        "maxGridSize": (2**31 - 1, 65536, 65536),
        "multiProcessorCount": target.compute_units,
        "maxThreadsPerMultiProcessor": target.simds * target.waves_per_simd * target.wave_size,
        "dies": 8,
        # Programs divide by these; they say nothing of the emulator's speed.
        "clockRate": 2_000_000,
        "wallClockRate": 100_000,
        "memoryClockRate": 2_000_000,
        "memoryBusWidth": 8192,
        "l2CacheSize": 4 << 20,
    }
