// `repeats NAME [bug]` launches kernels that wavesan runs more than once, or that have no work.
#include "host.h"

#include "../../execution/handoffs.h"

int *zeros(int count) {
  int *p;
  OK(hipMalloc(&p, 4 * count));
  OK(hipMemset(p, 0, 4 * count));
  return p;
}

__global__ void race_then_loop(int *out) {
  *out = THREAD / 64;
  for (volatile int at = 0; at != 1; at += 2) {}
}

int main(int argc, char **argv) {
  int *parts = zeros(40), *total = zeros(1), host;
  if (!strcmp(argv[1], "sum"))
    for (int round = 0; round < 3; round++) sum_parts<<<40, 64>>>(parts, zeros(1), total, 40, argc > 2);
  if (!strcmp(argv[1], "count")) count<<<2, 64>>>(total);
  if (!strcmp(argv[1], "idle")) count<<<2, 64>>>(total), fill_some<<<1, 32>>>(parts, zeros(1));
  if (!strcmp(argv[1], "endless")) race_then_loop<<<1, 65>>>(total);
  OK(hipMemcpy(&host, total, 4, hipMemcpyDeviceToHost));
  printf("%d\n", host);
}
