// The comment before each kernel gives its launch as `// launch: GRID BLOCK ARG...`.
#include <hip/hip_runtime.h>

#define KERNEL extern "C" __global__ void
#define AGENT __HIP_MEMORY_SCOPE_AGENT
#define WORKGROUP __HIP_MEMORY_SCOPE_WORKGROUP
