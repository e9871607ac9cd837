// Kernels, copies and the CPU at work at the same time: `together NAME [BUG]`. BUG 0 is the right program.
#include <hip/hip_runtime.h>
#include <fcntl.h>
#include <hip/hip_ext.h>
#include <signal.h>
#include <unistd.h>

#include <thread>

#include "host.h"

#define SYSTEM __HIP_MEMORY_SCOPE_SYSTEM
#define REQUIRE(condition) \
  if (!bug && !(condition)) exit(printf("line %d\n", __LINE__) > 0)

int bug;
hipStream_t first, second;

struct Mailbox {
  int request, answer, question[64], reply[64];
};

template <class T> T *pinned(size_t count = 1) {
  T *memory;
  OK(hipHostMalloc(&memory, count * sizeof(T)));
  return (T *)memset(memory, 0, count * sizeof(T));
}

template <class T> T *on_device(size_t count = 1) {
  T *memory;
  OK(hipMalloc(&memory, count * sizeof(T)));
  OK(hipMemset(memory, 0, count * sizeof(T)));
  OK(hipDeviceSynchronize());
  return memory;
}

__device__ void await(int *flag, int value) {
  while (__hip_atomic_load(flag, __ATOMIC_RELAXED, SYSTEM) < value) __builtin_amdgcn_s_sleep(1);
}

__device__ void publish(int *flag, int value, bool fence = true) {
  if (fence) __threadfence_system();
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  if (THREAD == 0) __hip_atomic_store(flag, value, __ATOMIC_RELAXED, SYSTEM);
}

__global__ void number(int *out, int base) { out[ITEM] = base + ITEM; }
__global__ void add_all(const int *in, int *total) { atomicAdd(total, in[ITEM]); }

__global__ void serve(Mailbox *box, int requests, int bug) {
  for (int turn = 1; turn <= requests; ++turn) {
    await(&box->request, turn);
    if (bug != 1) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
    box->reply[THREAD] = 2 * box->question[THREAD];
    publish(&box->answer, turn, bug != 2);
  }
}

__global__ void ask(Mailbox *box, int *out) {
  box->question[THREAD] = THREAD;
  publish(&box->request, 1);
  await(&box->answer, 1);
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
  out[THREAD] = box->reply[THREAD];
}

__global__ void give_up_late(int *flag, int *out) {
  long start = wall_clock64();
  while (!__hip_atomic_load(flag, __ATOMIC_RELAXED, SYSTEM) && wall_clock64() - start < 1l << 40) {
  }
  *out = 1;
}

__global__ void stream_out(int *data, int *flag, int count) {
  for (int i = THREAD; i < count; i += 64) data[i] = i;
  publish(flag, 1);
}

void converse(Mailbox *box, int turns, int microseconds_between = 0) {
  serve<<<1, 64, 0, first>>>(box, turns, bug);
  for (int turn = 1; turn <= turns; ++turn) {
    if (bug == 3) __atomic_store_n(&box->request, turn, __ATOMIC_RELEASE);
    for (int i = 0; i < 64; ++i) box->question[i] = turn + i;
    __atomic_store_n(&box->request, turn, __ATOMIC_RELEASE);
    while (bug != 4 && __atomic_load_n(&box->answer, __ATOMIC_ACQUIRE) < turn) {
    }
    volatile int reply = box->reply[63];
    REQUIRE(reply == 2 * (turn + 63));
    if (microseconds_between) usleep(microseconds_between);
  }
}

void persistent_kernel() { converse(pinned<Mailbox>(), 3); }

void registered_mailbox(int microseconds_between = 0) {
  static Mailbox box __attribute__((aligned(4096)));
  OK(hipHostRegister(&box, sizeof box, 0));
  converse(&box, 3, microseconds_between);
}

void slow_registered_mailbox() { registered_mailbox(100000); }

void two_streams() {
  auto box = on_device<Mailbox>();
  int *out = pinned<int>(64);
  serve<<<1, 64, 0, first>>>(box, 1, bug);
  ask<<<1, 64, 0, bug == 3 ? first : second>>>(box, out);
  OK(hipDeviceSynchronize()); // waits for ever
  REQUIRE(out[63] == 126);
}

void flag_set_by_a_copy() {
  auto box = on_device<Mailbox>();
  int *one = pinned<int>();
  *one = 1;
  serve<<<1, 64, 0, first>>>(box, 1, 0);
  number<<<1, 64, 0, bug ? nullptr : second>>>(box->question, 0);
  OK(hipMemcpyAsync(&box->request, one, 4, hipMemcpyHostToDevice, second));
}

void flag_set_by_a_sleeper() {
  auto box = pinned<Mailbox>();
  serve<<<1, 64, 0, first>>>(box, 1, 0);
  std::thread sleeper([&] { usleep(600000), bug || __atomic_exchange_n(&box->request, 1, __ATOMIC_RELEASE); });
  hipError_t status = hipDeviceSynchronize();
  sleeper.join();
  REQUIRE(status == hipSuccess);
}

void wait_with_a_time_limit() {
  int *flag = on_device<int>(), *out = pinned<int>();
  give_up_late<<<1, 1, 0, first>>>(flag, out);
  OK(hipStreamWriteValue32(second, flag, 1, 0));
  OK(hipStreamSynchronize(first));
  REQUIRE(*out == 1);
}

void stream_values() {
  int *flag = on_device<int>(), *data = on_device<int>(64), *total = pinned<int>();
  OK(hipStreamWaitValue32(first, flag, 7, hipStreamWaitValueEq, -1));
  add_all<<<1, 64, 0, first>>>(data, total);
  if (bug) OK(hipStreamWriteValue32(second, flag, bug == 1 ? 7 : 6, 0));
  number<<<1, 64, 0, second>>>(data, 0);
  if (!bug) OK(hipStreamWriteValue32(second, flag, 7, 0));
  OK(hipDeviceSynchronize());
  REQUIRE(*total == 2016);
}

void large_result_behind_a_flag() {
  const int count = 1 << 18;
  int *data = pinned<int>(count), *flag = pinned<int>();
  stream_out<<<1, 64, 0, first>>>(data, flag, count);
  while (!bug && !__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {
  }
  volatile long sum = 0;
  for (int i = 0; i < count; ++i) sum += data[i];
  REQUIRE(sum == count * (count - 1l) / 2);
}

void early_read() {
  int *data = on_device<int>(64), *host = pinned<int>(128);
  number<<<1, 64, 0, first>>>(data, 5);
  OK(hipMemcpyAsync(host, data, 256, hipMemcpyDeviceToHost, first));
  for (int i = 64; i < 128; ++i) host[i] += i; // the same page, and no byte of the copy
  if (!bug) OK(hipStreamSynchronize(first));
  printf("%d\n", host[9]); // reads early
}

void same_value_written() {
  int *data = on_device<int>(64);
  volatile int *host = pinned<int>(64);
  OK(hipMemcpyAsync(data, (int *)host, 256, hipMemcpyHostToDevice, first));
  number<<<1, 64, 0, first>>>(data, host[3]);
  if (!bug) OK(hipStreamSynchronize(first));
  host[3] = 0;
}

void managed_total() {
  int *total, *data = on_device<int>(64);
  OK(hipMallocManaged(&total, 4));
  *total = 1;
  add_all<<<1, 64>>>(data, total);
  if (!bug) OK(hipDeviceSynchronize());
  printf("%d\n", *total);
}

void file_into_the_other_half() {
  char *host = pinned<char>(200), *data = on_device<char>(256);
  OK(hipMemcpyAsync(data, host, 100, hipMemcpyHostToDevice, first));
  number<<<1, 64, 0, first>>>((int *)data, 0);
  long got = read(open("/dev/zero", O_RDONLY), host + 100 - bug, 100);
  REQUIRE(got == 100);
}

void own_fault_handler() {
  signal(SIGSEGV, [](int) { _exit(0); });
  int *host = pinned<int>(128);
  number<<<1, 64>>>(host, 0);
  host[100] = 1;
  *(volatile int *)8 = 1;
  exit(1);
}

void idle_blocking_stream() {
  hipStream_t blocking;
  OK(hipStreamCreate(&blocking));
  int *host = pinned<int>(64);
  number<<<1, 64>>>(host, 0);
  if (!bug) number<<<1, 64, 0, blocking>>>(on_device<int>(64), 0);
  OK(hipStreamSynchronize(blocking));
  host[0] = 1;
}

void pinned_to_pinned() {
  int *from = pinned<int>(64), *to = bug ? on_device<int>(64) : pinned<int>(64);
  OK(hipMemcpyAsync(to, from, 256, hipMemcpyDefault, first));
  from[0] = 1;
  add_all<<<1, 64, 0, first>>>(to, on_device<int>());
}

void small_pageable_upload() {
  int host[64] = {1}, *data = on_device<int>(64), *total = pinned<int>();
  OK(hipMemcpyAsync(data, host, sizeof host, hipMemcpyHostToDevice, first));
  host[0] = 2;
  add_all<<<1, 64, 0, bug ? second : first>>>(data, total);
  OK(hipDeviceSynchronize());
  REQUIRE(*total == 1);
}

void flag_that_a_sleeper_forgets() {
  auto box = pinned<Mailbox>();
  serve<<<1, 64, 0, first>>>(box, 1, 0);
  std::thread([] { sleep(1000); }).detach();
}

void any_order() {
  int *data = on_device<int>(128), *total = on_device<int>();
  number<<<1, 64, 0, first>>>(data, 0);
  hipExtLaunchKernelGGL(number, 1, 64, 0, first, nullptr, nullptr, hipExtAnyOrderLaunch, data + 64 - bug, 0);
  add_all<<<2, 64, 0, first>>>(data, total);
}

int main(int argc, char **argv) {
  bug = argc > 2 ? atoi(argv[2]) : 0;
  OK(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
  OK(hipStreamCreateWithFlags(&second, hipStreamNonBlocking));
#define SCENE(name) \
  if (!strcmp(argv[1], #name)) return name(), hipDeviceSynchronize();
  SCENE(persistent_kernel) SCENE(registered_mailbox) SCENE(two_streams) SCENE(flag_set_by_a_copy)
  SCENE(flag_set_by_a_sleeper) SCENE(wait_with_a_time_limit) SCENE(stream_values) SCENE(large_result_behind_a_flag)
  SCENE(early_read) SCENE(same_value_written) SCENE(managed_total) SCENE(file_into_the_other_half)
  SCENE(own_fault_handler) SCENE(idle_blocking_stream) SCENE(pinned_to_pinned) SCENE(any_order)
  SCENE(small_pageable_upload) SCENE(flag_that_a_sleeper_forgets) SCENE(slow_registered_mailbox)
  return 2;
}
