// printf and assert in a kernel: `talk [fail]`.
#include <hip/hip_runtime.h>

#include "host.h"

__global__ void talk(int *out, bool fail) {
  out[ITEM] = 1;
  if (THREAD % 64) return;
  assert(!fail);
  printf("wave of %d\n", 64);
}

int main(int argc, char **argv) {
  int *out;
  OK(hipMalloc(&out, 1024));
  puts("before");
  talk<<<2, 128>>>(out, argc > 1);
  puts(hipGetErrorName(hipDeviceSynchronize()));
}
