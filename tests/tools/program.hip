// One scene for each first argument. It prints what it computed.
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <string.h>

__global__ void reverse(int *data, bool waits) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  if (waits) __syncthreads();
  data[threadIdx.x] = tile[127 - threadIdx.x];
}

__global__ void speak(int *data) { printf("from the kernel %d\n", data[0]); }

__device__ void meet_up(int *mine, int *theirs) {
  __hip_atomic_store(mine, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  while (!__hip_atomic_load(theirs, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {}
}

// Two of them meet, and then count at the same time.
__global__ void meet(int *data, int side) {
  meet_up(data + 1 + side, data + 2 - side);
  for (int turn = 0; turn < 500000; ++turn) atomicAdd(data, 1);
}

int main(int, char **arguments) {
  auto is = [&](const char *scene) { return !strcmp(arguments[1], scene); };
  int *data, *gone, first = -1;
  (void)hipMalloc(&data, is("overflow") ? 500 : 512);
  (void)hipMalloc(&gone, 512);
  (void)hipFree(gone);
  if (is("meet")) {
    hipStream_t streams[2];
    (void)hipMemset(data, 0, 512);
    (void)hipDeviceSynchronize();
    for (int side : {0, 1}) (void)hipStreamCreate(&streams[side]);
    for (int side : {0, 1}) meet<<<1, 1, 0, streams[side]>>>(data, side);
  } else {
    reverse<<<1, 128>>>(is("freed") ? gone : is("wild") || is("wild-race") ? nullptr : data,
                        !is("race") && !is("wild-race"));
  }
  if (is("speak")) speak<<<1, 1>>>(data);
  if (is("leave")) return 0;
  (void)hipDeviceSynchronize();
  (void)hipMemcpy(&first, data, sizeof first, hipMemcpyDeviceToHost);
  printf("first %d\n", first);
}
