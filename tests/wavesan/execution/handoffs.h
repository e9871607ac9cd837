// Kernels whose bugs show only when a certain workgroup or wave goes first.
#define LANE __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define BARRIER()                                        \
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); \
  __builtin_amdgcn_s_barrier();                          \
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")

// The workgroup that finishes last adds up the parts. With the bug, it takes itself for the last of the grid.
extern "C" __global__ void sum_parts(int *parts, int *done, int *total, int groups, int bug) {
  if (LANE) return;
  parts[GROUP] = GROUP + 1;
  int ticket = __atomic_fetch_add(done, 1, __ATOMIC_ACQ_REL);
  if (ticket == groups - 1)
    for (int part = 0; part < (bug ? 2 * groups - 1 - GROUP : groups); part++) *total += parts[part];
}

// Whichever wave is first computes a value. With the bug, a late wave that wins also writes what wave 0 does.
extern "C" __global__ void first_wave_wins(int *out, int bug) {
  __shared__ int claimed, value;
  if (LANE == 0) claimed = value = 0;
  BARRIER();
  if (LANE % 64 == 0) {
    if (LANE == 960)
      for (int nap = 0; nap < 600; nap++) __builtin_nontemporal_store(nap, out + 1024 + nap);
    if (!__atomic_exchange_n(&claimed, 1, __ATOMIC_RELAXED)) {
      value = 7;
      if (bug && LANE == 960) out[0] = 1;
    }
  }
  if (LANE == 0) out[0] = 2;
  BARRIER();
  out[LANE] = value;
}

// Two workgroups may both find the lock free.
extern "C" __global__ void test_then_set(int *lock, int *total) {
  while (__atomic_load_n(lock, __ATOMIC_ACQUIRE)) {}
  __atomic_store_n(lock, 1, __ATOMIC_RELAXED);
  *total += GROUP + 1;
  __atomic_store_n(lock, 0, __ATOMIC_RELEASE);
}

// Its accesses have scope bits, but only to keep them out of the cache.
extern "C" __global__ void stream(volatile int *out, volatile int *in) { out[GROUP * 128 + LANE] = in[LANE]; }

extern "C" __global__ void count(int *total) { __atomic_fetch_add(total, 1, __ATOMIC_RELAXED); }

extern "C" __global__ void fill_some(int *out, const int *n) {
  if (LANE < *n) out[LANE] = 1;
}

extern "C" __global__ void odd_steps(int *out, int stop) {
  for (volatile int at = 0; at != stop; at += 2) {} // for ever
  *out = 1;
}
