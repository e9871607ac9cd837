// Sums a vector over several GPUs, which meet at flags in each other's memory:
// `all_reduce one-shot|two-shot RANKS one|threads|processes [FAULT MEETING]`.
// The fault takes one part out of one meeting.
#include <hip/hip_runtime.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

enum { MOST = 8, GROUPS = 2, THREADS = 128, N = GROUPS * THREADS, MEETINGS = 3, ROUNDS = 2 };
enum Fault { NONE, WAIT, RELEASE, ACQUIRE, NARROW_RELEASE, NARROW_ACQUIRE, BARRIER };

struct Memory {
  int input[N], partial[N];
  unsigned flags[MEETINGS][GROUPS][MOST];
};

struct Team {
  Memory *memory[MOST];
  int rank, ranks, fault, faulty_meeting;
  unsigned round;
};

// `publishes`: the kernel wrote what the others read next. `receives`: it reads what they wrote.
__device__ void meet(const Team &team, int meeting, bool publishes, bool receives) {
  int fault = meeting == team.faulty_meeting ? team.fault : NONE;
  if (publishes && fault == NARROW_RELEASE)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  else if (publishes && fault != RELEASE)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  if (fault != BARRIER) SYNC();
  if (THREAD < team.ranks) {
    unsigned *theirs = &team.memory[THREAD]->flags[meeting][blockIdx.x][team.rank];
    unsigned *mine = &team.memory[team.rank]->flags[meeting][blockIdx.x][THREAD];
    __hip_atomic_store(theirs, team.round, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
    while (fault != WAIT && __hip_atomic_load(mine, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM) < team.round) {
    }
  }
  SYNC();
  if (receives && fault == NARROW_ACQUIRE)
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  else if (receives && fault != ACQUIRE)
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
}

__device__ int sum_of_inputs(const Team &team) {
  int sum = 0;
  for (int peer = 0; peer < team.ranks; ++peer) sum += team.memory[peer]->input[ITEM];
  return sum;
}

__global__ void one_shot(Team team, int *out) {
  team.memory[team.rank]->input[ITEM] = team.round * ITEM + team.rank;
  meet(team, 0, true, true);
  out[ITEM] = sum_of_inputs(team);
  meet(team, 1, false, false); // or the next round would overwrite what a peer still reads
}

// Each rank sums its own share, and then gathers the others'.
__global__ void two_shot(Team team, int *out) {
  int owner = THREAD % team.ranks;
  team.memory[team.rank]->input[ITEM] = team.round * ITEM + team.rank;
  meet(team, 0, true, true);
  if (owner == team.rank) team.memory[owner]->partial[ITEM] = sum_of_inputs(team);
  meet(team, 1, true, true);
  out[ITEM] = team.memory[owner]->partial[ITEM];
}

struct Shared {
  pthread_barrier_t barrier;
  hipIpcMemHandle_t handles[MOST];
  Memory *memory[MOST];
} *shared;
Team common;
bool two, apart;
int *outs[MOST];

void allocate(int rank) {
  OK(hipSetDevice(rank));
  OK(hipMalloc(&shared->memory[rank], sizeof(Memory)));
  OK(hipMemset(shared->memory[rank], 0, sizeof(Memory)));
  OK(hipMalloc(&outs[rank], N * sizeof(int)));
  OK(hipDeviceSynchronize());
  if (apart) OK(hipIpcGetMemHandle(&shared->handles[rank], shared->memory[rank]));
}

void launch(int rank) {
  Team team = common;
  team.rank = rank;
  OK(hipSetDevice(rank));
  for (int peer = 0; peer < team.ranks; ++peer) {
    team.memory[peer] = shared->memory[peer];
    if (peer != rank && apart) OK(hipIpcOpenMemHandle((void **)&team.memory[peer], shared->handles[peer], 1));
    if (peer != rank && !apart) OK(hipDeviceEnablePeerAccess(peer, 0));
  }
  for (team.round = 1; team.round <= ROUNDS; ++team.round) (two ? two_shot : one_shot)<<<GROUPS, THREADS>>>(team, outs[rank]);
}

void check(int rank) {
  int out[N], ranks = common.ranks;
  OK(hipSetDevice(rank));
  OK(hipMemcpy(out, outs[rank], sizeof out, hipMemcpyDeviceToHost));
  for (int i = 0; i < N && !common.fault; ++i)
    if (out[i] != ranks * ROUNDS * i + ranks * (ranks - 1) / 2) exit(1);
}

void *play(void *rank) {
  allocate((long)rank);
  pthread_barrier_wait(&shared->barrier);
  launch((long)rank);
  check((long)rank);
  pthread_barrier_wait(&shared->barrier);
  return nullptr;
}

int main(int argc, char **argv) {
  two = !strcmp(argv[1], "two-shot"), apart = !strcmp(argv[3], "processes");
  long ranks = common.ranks = atoi(argv[2]);
  if (argc > 5) common.fault = atoi(argv[4]), common.faulty_meeting = atoi(argv[5]);
  shared = (Shared *)mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t among_processes;
  pthread_barrierattr_init(&among_processes);
  pthread_barrierattr_setpshared(&among_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &among_processes, ranks);
  pthread_t threads[MOST];
  if (!strcmp(argv[3], "one")) {
    for (auto step : {allocate, launch, check})
      for (int rank = 0; rank < ranks; ++rank) step(rank);
  } else if (!apart) {
    for (long rank = 0; rank < ranks; ++rank) pthread_create(&threads[rank], nullptr, play, (void *)rank);
    for (long rank = 0; rank < ranks; ++rank) pthread_join(threads[rank], nullptr);
  } else {
    for (long rank = 0; rank < ranks; ++rank)
      if (!fork()) exit(play((void *)rank) != nullptr);
    for (int status; wait(&status) > 0;)
      if (status) return 1;
  }
}
