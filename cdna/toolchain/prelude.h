// Comes before every HIP source that the pinned toolchain builds.
#pragma once
#include <__clang_hip_runtime_wrapper.h>

// HIP 7 has this function and HIP 6.2 has not. As a template, it gives way to a program's own definition.
template <class Mask = unsigned long long>
__attribute__((device, always_inline, nodebug)) inline void __syncwarp(Mask = Mask(-1)) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// HIP 6.2 specializes this template, which libc++ has since dropped.
#if _LIBCPP_VERSION >= 210000
namespace std {
template <class T> struct __numeric_type;
}
#endif
