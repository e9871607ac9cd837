// Kernels that order their waves and workgroups by flags.
#include "common.h"

static __device__ void await(uint *flag, uint least) {
  while (__hip_atomic_load(flag, __ATOMIC_ACQUIRE, AGENT) < least) __builtin_amdgcn_s_sleep(1);
}

// Each workgroup solves a block of a triangular system once all those before it are solved.
// launch: 3 128 f32[3,128] u32[3]=0
KERNEL forward_substitution(float *x, uint *solved) {
  int t = threadIdx.x;
  float value = x[blockIdx.x * 128 + t];
  for (uint block = 0; block < blockIdx.x; ++block) {
    if (t == 0) await(&solved[block], 1);
    __syncthreads();
    value -= x[block * 128 + 127 - t] / 2;
  }
  x[blockIdx.x * 128 + t] = value;
  __syncthreads();
  if (t == 0) __hip_atomic_store(&solved[blockIdx.x], 1, __ATOMIC_RELEASE, AGENT);
}

// launch: 3 128 f32[3,128] f32[2,3,128]=0 u32[3]=0
KERNEL ring_all_reduce(float *values, float *mail, uint *sent) {
  uint t = threadIdx.x, me = blockIdx.x, next = (me + 1) % 3;
  float passed = values[me * 128 + t], sum = passed;
#pragma nounroll
  for (uint step = 0; step < 2; ++step) {
    mail[(step * 3 + next) * 128 + t] = passed;
    __syncthreads();
    if (t == 0) __hip_atomic_fetch_add(&sent[next], 1, __ATOMIC_RELEASE, AGENT);
    if (t == 64) await(&sent[me], step + 1);
    __syncthreads();
    sum += passed = mail[(step * 3 + me) * 128 + t];
  }
  values[me * 128 + t] = sum;
}

// The second child to arrive at a node fits its box round both, and climbs on.
// launch: 4 128 f32[8,128] u32[4]=0
KERNEL refit_tree(float *boxes, uint *arrivals) {
  __shared__ uint is_second;
  int t = threadIdx.x;
  boxes[(4 + blockIdx.x) * 128 + t] *= 2;
  for (int node = (4 + blockIdx.x) / 2; node; node /= 2) {
    __syncthreads();
    if (t == 0) is_second = __hip_atomic_fetch_add(&arrivals[node], 1, __ATOMIC_ACQ_REL, AGENT);
    __syncthreads();
    if (!is_second) return;
    boxes[node * 128 + t] = fmaxf(boxes[2 * node * 128 + t], boxes[(2 * node + 1) * 128 + 127 - t]);
  }
}

// The first workgroup to come builds a table, and the others wait for it.
// launch: 3 128 u32[128]=0 u32[1]=0 u32[3,128]
KERNEL build_table_once(uint *table, uint *state, uint *codes) {
  __shared__ uint found;
  int t = threadIdx.x;
  if (t == 0) found = atomicCAS(state, 0, 1);
  __syncthreads();
  if (!found) {
    table[t] = t * t + blockDim.x;
    __syncthreads();
    if (t == 0) __hip_atomic_store(state, 2, __ATOMIC_RELEASE, AGENT);
  } else {
    if (t == 0) await(state, 2);
    __syncthreads();
  }
  codes[blockIdx.x * 128 + t] = table[codes[blockIdx.x * 128 + t] + 20];
}

// Each workgroup moves money between two accounts, whose locks it takes in rising order.
// launch: 3 64 i32[3,64] u32[3]=0
KERNEL transfer_under_two_locks(int *accounts, uint *locks) {
  uint t = threadIdx.x, from = blockIdx.x, to = (from + 1) % 3;
  if (t == 0) {
    while (atomicCAS(&locks[min(from, to)], 0, 1)) __builtin_amdgcn_s_sleep(1);
    while (atomicCAS(&locks[max(from, to)], 0, 1)) __builtin_amdgcn_s_sleep(1);
  }
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  accounts[from * 64 + t] -= t + from;
  accounts[to * 64 + t] += t + from;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  if (t < 2) atomicExch(&locks[t ? from : to], 0);
}

// The last owner to let go of a record sums it.
// launch: 3 128 u32[3,128]=0 u32[1]=7 u32[128]=0
KERNEL last_owner_by_bits(uint *record, uint *owners, uint *sums) {
  __shared__ uint others;
  uint t = threadIdx.x, bit = 1 << blockIdx.x;
  record[blockIdx.x * 128 + t] = t * bit;
  __syncthreads();
  if (t == 127) others = __hip_atomic_fetch_and(owners, ~bit, __ATOMIC_ACQ_REL, AGENT) & ~bit;
  __syncthreads();
  if (!others) sums[t] = record[t] + record[255 - t] + record[256 + t];
}

// Whoever marks a vertex first gives it its parent.
// launch: 2 128 u32[256] u32[4]=0 u32[128]=0 u32[1]=0
KERNEL expand_frontier(const uint *neighbours, uint *visited, uint *parents, uint *reached) {
  __shared__ uint count;
  uint me = blockIdx.x * 128 + threadIdx.x, vertex = neighbours[me], bit = 1u << vertex % 32;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  if (!(atomicOr(&visited[vertex / 32], bit) & bit)) {
    parents[vertex] = me + 1;
    atomicAdd(&count, 1);
  }
  __syncthreads();
  if (threadIdx.x == 64) atomicAdd(reached, count);
}

// Three waves form a pipeline, and each tells the next how many rows it has finished.
// launch: 2 192 f32[2,3,64] f32[2,3,64]=0
KERNEL wave_pipeline(const float *in, float *out) {
  __shared__ float rows[2][3][64];
  __shared__ uint finished[2];
  uint lane = threadIdx.x % 64, stage = __builtin_amdgcn_readfirstlane(threadIdx.x / 64);
  if (threadIdx.x < 2) finished[threadIdx.x] = 0;
  __syncthreads();
#pragma nounroll
  for (uint row = 0; row < 3; ++row) {
    uint at = (blockIdx.x * 3 + row) * 64 + lane;
    if (stage)
      while (__hip_atomic_load(&finished[stage - 1], __ATOMIC_ACQUIRE, WORKGROUP) <= row) __builtin_amdgcn_s_sleep(1);
    float value = stage ? 2 * rows[stage - 1][row][63 - lane] + 1 : in[at];
    if (stage == 2) {
      out[at] = value;
    } else {
      rows[stage][row][lane] = value;
      __hip_atomic_store(&finished[stage], row + 1, __ATOMIC_RELEASE, WORKGROUP);
    }
  }
}
