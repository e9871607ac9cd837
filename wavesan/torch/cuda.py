"""Makes torch.cuda work, mostly by supplying the functions of torch._C that a ROCm build has."""

from __future__ import annotations

import sys
import uuid
from types import SimpleNamespace
from typing import Any

import torch

from wavesan.frontend.messages import Gpu
from wavesan.torch import streams
from wavesan.torch.native import NativeDevice

_ROCM = "7.2.0"
_PROPERTIES = {  # torch's names, and HIP's
    "major": "major",
    "minor": "minor",
    "total_memory": "totalGlobalMem",
    "multi_processor_count": "multiProcessorCount",
    "max_threads_per_multi_processor": "maxThreadsPerMultiProcessor",
    "max_threads_per_block": "maxThreadsPerBlock",
    "regs_per_multiprocessor": "regsPerMultiprocessor",
    "warp_size": "warpSize",
    "shared_memory_per_block": "sharedMemPerBlock",
    "shared_memory_per_block_optin": "sharedMemPerBlockOptin",
    "shared_memory_per_multiprocessor": "sharedMemPerMultiprocessor",
    "L2_cache_size": "l2CacheSize",
    "clock_rate": "clockRate",
    "memory_clock_rate": "memoryClockRate",
    "memory_bus_width": "memoryBusWidth",
}
_WITHOUT_EFFECT = (
    "init",
    "hostEmptyCache",
    "ipc_collect",
    "sleep",
    "setMemoryFraction",
    "set_sync_debug_mode",
    "clearCublasWorkspaces",
    "cudaCachingAllocator_set_allocator_settings",
    "record_memory_history",
    "tunableop_enable",
    "tunableop_tuning_enable",
)


def _nothing(*args: object, **options: object) -> None:
    return None


def install(gpu: Gpu, native: NativeDevice) -> None:
    properties = SimpleNamespace(
        name=gpu.name,
        gcnArchName=gpu.architecture,
        uuid=uuid.UUID(int=0),
        **dict.fromkeys(
            ("is_integrated", "is_multi_gpu_board", "pci_bus_id", "pci_device_id", "pci_domain_id"), 0
        ),
        **{name: gpu.properties[key] for name, key in _PROPERTIES.items()},
    )
    torch.version.hip, torch.version.rocm, torch.version.cuda = _ROCM, _ROCM, None
    torch._C._has_cuda = True
    torch._C._cuda_CUDAAllocator_AllocatorState = type("AllocatorState", (), {})
    torch._C._set_cached_tensors_enabled = lambda enabled: None
    for name, function in _functions(gpu, native).items():
        setattr(torch._C, f"_cuda_{name}", function)

    cuda = torch.cuda
    cuda._cudart = SimpleNamespace(
        cudaMemGetInfo=torch._C._accelerator_getMemoryInfo,
        cudaProfilerStart=lambda: 0,
        cudaProfilerStop=lambda: 0,
        cudaError=SimpleNamespace(success=0),
    )
    cuda._get_device_properties = lambda device: properties
    cuda._exchange_device, cuda._maybe_exchange_device = (
        torch._C._cuda_exchangeDevice,
        torch._C._cuda_maybeExchangeDevice,
    )
    cuda._is_in_bad_fork = native.forked
    cuda._device_count_amdsmi = lambda: 1
    cuda._queued_calls.clear()  # torch's checks of NVIDIA's architectures
    cuda.nvtx._nvtx = SimpleNamespace(
        **dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), _nothing)
    )
    for module in (cuda, sys.modules["torch.cuda.streams"]):
        vars(module).update(Stream=streams.Stream, ExternalStream=streams.ExternalStream, Event=streams.Event)
    _without_libraries()
    # DataParallel sends each GPU its part of a batch with this.
    torch._C._scatter = lambda tensor, devices, *how: [tensor.to(f"cuda:{each}") for each in devices]
    cuda.default_generators = (torch.Generator("cuda"),)


def _without_libraries() -> None:
    """With no libraries for the GPU, torch must compose attention and recurrent layers from simpler parts."""
    for choice in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{choice}_sdp")(False)
        setattr(torch._C, f"_can_use_{choice}_attention", lambda *args: False)
    torch._C._has_cudnn = False
    torch.backends.cudnn.is_acceptable = lambda tensor: False
    torch.backends.mha.set_fastpath_enabled(False)  # it would make nested tensors
    torch._C._jit_override_can_fuse_on_gpu(False)  # TorchScript would compile with NVRTC


def _functions(gpu: Gpu, native: NativeDevice) -> dict[str, Any]:
    return {
        **{name: lambda *args, **options: None for name in _WITHOUT_EFFECT},
        "getDeviceCount": lambda: 1,
        "getDevice": lambda: 0,
        # torch.compile knows functions by their identity, so each needs one of its own.
        "setDevice": lambda device: _exchange_device(device),
        "exchangeDevice": lambda device: _exchange_device(device),
        "maybeExchangeDevice": lambda device: _exchange_device(device),
        "getArchFlags": lambda: gpu.target,
        "hasPrimaryContext": lambda device: True,
        "canDeviceAccessPeer": lambda device, peer: False,
        "synchronize": lambda: torch._C._accelerator_synchronizeDevice(0),
        "getCurrentRawStream": lambda device: native.stream(),
        "getCurrentStream": lambda device: streams.identity(native.stream()),
        "getDefaultStream": lambda device: streams.identity(0),
        "getStreamFromExternal": lambda stream, device: streams.identity(stream),
        "setStream": lambda stream_id, device_index, device_type: native.set_stream(stream_id),
        "tunableop_is_enabled": lambda: False,
        "tunableop_tuning_is_enabled": lambda: False,
        "get_sync_debug_mode": lambda: 0,
        "getMemoryFraction": lambda device: 1.0,
        "cudaCachingAllocator_is_enabled": lambda: True,
        "getCompiledVersion": lambda: 702,  # _ROCM
        "getAllocatorBackend": lambda: "native",
        "memoryStats": torch._C._accelerator_getDeviceStats,
        "resetPeakMemoryStats": torch._C._accelerator_resetPeakStats,
        "resetAccumulatedMemoryStats": torch._C._accelerator_resetAccumulatedStats,
    }


def _exchange_device(device: int) -> int:
    if device > 0:
        raise RuntimeError("HIP error: invalid device ordinal; wavesan shows torch one GPU.")
    return min(device, 0)
