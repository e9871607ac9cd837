// Ranks on the streams of one GPU sum their vectors: `all_reduce none|release|acquire|wait [RANKS [ROUNDS]]`.
// The first argument names the part that their first meeting lacks.
#include <hip/hip_runtime.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 4, THREADS = 128 };
enum Fault { NONE, RELEASE, ACQUIRE, WAIT };

struct Team {
  int input[MOST][THREADS], sum[MOST][THREADS];
  int arrived[MOST];
};

__device__ void meet(Team *team, int rank, int ranks, int meeting, int fault) {
  if (fault != RELEASE) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0) __hip_atomic_store(&team->arrived[rank], meeting, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  if (threadIdx.x < ranks && fault != WAIT)
    while (__hip_atomic_load(&team->arrived[threadIdx.x], __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT) < meeting) {}
  __syncthreads();
  if (fault != ACQUIRE) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
}

__global__ void all_reduce(Team *team, int rank, int ranks, int round, int fault) {
  team->input[rank][threadIdx.x] = round * threadIdx.x + rank;
  meet(team, rank, ranks, 2 * round - 1, fault);
  int sum = 0;
  for (int peer = 0; peer < ranks; ++peer) sum += team->input[peer][threadIdx.x];
  team->sum[rank][threadIdx.x] = sum;
  meet(team, rank, ranks, 2 * round, NONE);
}

int main(int count, char **arguments) {
  const char *faults[] = {"none", "release", "acquire", "wait"};
  int fault = NONE, ranks = count > 2 ? atoi(arguments[2]) : 2, rounds = count > 3 ? atoi(arguments[3]) : 2;
  while (strcmp(arguments[1], faults[fault])) ++fault;
  Team *team, result;
  hipStream_t streams[MOST];
  if (hipMalloc(&team, sizeof *team) || hipMemset(team, 0, sizeof *team) || hipDeviceSynchronize()) return 1;
  for (int rank = 0; rank < ranks; ++rank)
    if (hipStreamCreate(&streams[rank])) return 1;
  for (int rank = 0; rank < ranks; ++rank)
    for (int round = 1; round <= rounds; ++round)
      all_reduce<<<1, THREADS, 0, streams[rank]>>>(team, rank, ranks, round, fault);
  if (hipMemcpy(&result, team, sizeof result, hipMemcpyDeviceToHost)) return 1;
  for (int item = 0; item < ranks * THREADS && fault == NONE; ++item)
    if (result.sum[item / THREADS][item % THREADS] != ranks * rounds * (item % THREADS) + ranks * (ranks - 1) / 2)
      return 1;
}
