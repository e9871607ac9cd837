"""The files in sysfs by which the kernel driver describes a machine: one CPU node and a small gfx942."""

GPU_ID = 4242
COMPUTE_UNITS = 8

_MEMORY_BYTES = 16 << 30
_FIRST_SIMD = 1 << 31
_GPU = {
    "gfx_target_version": 90402,
    "vendor_id": 0x1002,
    "device_id": 0x74A1,  # MI300X
    "location_id": 0x500,
    "unique_id": 1,
    "hive_id": 1,  # ROCr offers fine-grained device memory only in an XGMI hive
    "drm_render_minor": 128,
    "num_xcc": 1,
    "array_count": 1,
    "simd_arrays_per_engine": 1,
    "cu_per_simd_array": COMPUTE_UNITS,
    "simd_per_cu": 4,
    "simd_count": 4 * COMPUTE_UNITS,
    "simd_id_base": _FIRST_SIMD,
    "max_waves_per_simd": 8,
    "max_slots_scratch_cu": 32,
    "wave_front_size": 64,
    "lds_size_in_kb": 64,
    "num_gws": 64,
    "num_cp_queues": 24,
    "num_sdma_engines": 2,
    "num_sdma_queues_per_engine": 8,
    "max_engine_clk_fcompute": 2100,
    "fw_version": 150,
    "sdma_fw_version": 19,
    "capability": 0xAC77A280,  # as an MI300X reports, which includes doorbells of type 2.0 and SVM
    "caches_count": 1,
}


def files() -> dict[str, str]:
    """The contents of each file, by its path under `topology`."""
    node = {"mem_banks_count": 1, "io_links_count": 1, "max_engine_clk_ccompute": 2600}
    memory = {"size_in_bytes": _MEMORY_BYTES, "width": 8192, "mem_clk_max": 1300}
    link = {"type": 2, "weight": 20, "max_bandwidth": 64000, "flags": 1}  # PCI Express
    cache = {"processor_id_low": _FIRST_SIMD, "level": 2, "size": 4096, "cache_line_size": 128, "type": 9}
    tables = {
        "system_properties": {"platform_oem": 0, "platform_id": 0, "platform_rev": 0},
        "nodes/0/properties": node | {"cpu_cores_count": 1, "simd_count": 0},
        "nodes/0/mem_banks/0/properties": memory | {"heap_type": 0},
        "nodes/0/io_links/0/properties": link | {"node_from": 0, "node_to": 1},
        "nodes/1/properties": node | _GPU,
        "nodes/1/mem_banks/0/properties": memory | {"heap_type": 1},
        "nodes/1/io_links/0/properties": link | {"node_from": 1, "node_to": 0},
        "nodes/1/caches/0/properties": cache | {"sibling_map": 1},
    }
    texts = {
        name: "".join(f"{key} {value}\n" for key, value in each.items()) for name, each in tables.items()
    }
    return texts | {"generation_id": "1\n", "nodes/0/gpu_id": "0\n", "nodes/1/gpu_id": f"{GPU_ID}\n"}
