// One small program for each test: `scenes NAME [bug]`.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

extern "C" hipError_t hipGetDriverEntryPoint(const char *, void **, unsigned long long, int *); // HIP 7

const int N = 512, BYTES = N * sizeof(int);
bool bug;
__device__ int bias;

__global__ void count_up(int *out) { out[ITEM] = ITEM + bias; }
__global__ void add_up(int *total, const int *in) { __atomic_fetch_add(total, in[ITEM], __ATOMIC_RELAXED); }
__global__ void spin(volatile int *flag) { while (!*flag) {} }
__global__ void publish(int *out, int *flag) { *out = 7; __atomic_store_n(flag, 1, __ATOMIC_RELEASE); }
__global__ void receive(int *out, int *in, int *flag) { while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {} *out = *in; }
__global__ void first_items(int *out, int n) { if (ITEM < n) out[ITEM] = 1; }
__global__ void set_bias(int value) { bias = value; }
__global__ void mirror(int *out, const int *in, bool bug) {
  __shared__ int tile[256];
  tile[THREAD] = -1;
  SYNC();
  tile[THREAD] = in[ITEM];
  if (!bug) { SYNC(); }
  out[ITEM] = tile[255 - THREAD];
}

int *on_device() { int *p; OK(hipMalloc(&p, BYTES)); OK(hipMemset(p, 0, BYTES)); OK(hipDeviceSynchronize()); return p; }
hipStream_t stream(unsigned flags = hipStreamNonBlocking) { hipStream_t s; OK(hipStreamCreateWithFlags(&s, flags)); return s; }
hipEvent_t event() { hipEvent_t e; OK(hipEventCreate(&e)); return e; }
void show(const int *device) {
  int host[N];
  OK(hipDeviceSynchronize());
  OK(hipMemcpy(host, device, BYTES, hipMemcpyDeviceToHost));
  printf("%d %d\n", host[0], host[N - 1]);
}

void two_streams(bool wait, bool kernel_bug) {
  int *a = on_device(), *b = on_device();
  hipStream_t first = stream(), second = stream();
  hipEvent_t ready = event();
  count_up<<<2, 256, 0, first>>>(a); // producer
  OK(hipEventRecord(ready, first));
  if (wait) OK(hipStreamWaitEvent(second, ready, 0));
  mirror<<<2, 256, 0, second>>>(b, a, kernel_bug); // consumer
  OK(hipGetLastError());
  show(b);
}
void event_wait() { two_streams(!bug, false); }
void kernel_race() { two_streams(true, bug); }

// A scheduler copies a host input asynchronously, and the next graph's input overwrites it.
void overwrite_input(int *input) {
  int *device = on_device();
  hipStream_t s = stream();
  for (int i = 0; i < N; i++) input[i] = i;
  OK(hipMemcpyAsync(device, input, BYTES, hipMemcpyHostToDevice, s));
  if (!bug) OK(hipStreamSynchronize(s));
  input[3] = -7;
  OK(hipMemcpyAsync(on_device(), input, BYTES, hipMemcpyHostToDevice, s));
  show(device);
}
void pinned_input() { int *p; OK(hipHostMalloc(&p, BYTES)); overwrite_input(p); OK(hipHostFree(p)); }
void registered_input() { static int p[N]; OK(hipHostRegister(p, BYTES, 0)); overwrite_input(p); OK(hipHostUnregister(p)); }

void null_stream() {
  int *a = on_device(), *b = on_device();
  count_up<<<2, 256>>>(a);
  mirror<<<2, 256, 0, stream(bug ? hipStreamNonBlocking : 0)>>>(b, a, false);
  show(b);
}

void early_memset() { // hipMemset returns before it is done
  int *a = on_device();
  hipStream_t s = stream();
  OK(hipMemset(a, 0, BYTES));
  if (!bug) OK(hipStreamSynchronize(0));
  count_up<<<2, 256, 0, s>>>(a);
  show(a);
}

void halves() { // two streams share a buffer but no byte, and add into one total
  int *a = on_device(), *total = on_device();
  OK(hipMemset(total, 0, BYTES));
  for (int half = 0; half < 2; half++) {
    hipStream_t s = stream(0);
    count_up<<<1, 256, 0, s>>>(a + half * (bug ? 255 : 256));
    add_up<<<1, 256, 0, s>>>(total, a + half * (bug ? 255 : 256));
  }
  show(total);
}

void free_async() {
  int *a, *b = on_device();
  hipStream_t owner = stream(), user = stream();
  OK(hipMallocAsync(&a, BYTES, owner));
  count_up<<<2, 256, 0, owner>>>(a);
  OK(hipStreamSynchronize(owner));
  mirror<<<2, 256, 0, user>>>(b, a, false);
  OK(hipFreeAsync(a, bug ? owner : user));
  show(b);
}

void two_devices() {
  int *a = on_device(), one = 1;
  OK(hipMemcpyToSymbol((const void *)&bias, &one, sizeof one));
  count_up<<<2, 256>>>(a);
  if (!bug) OK(hipDeviceSynchronize());
  OK(hipSetDevice(1));
  int *b = on_device();
  count_up<<<2, 256>>>(b); // this device has its own `bias`
  OK(hipMemcpyPeerAsync(b, 1, a, 0, 4, 0));
  show(b);
}

void graph() {
  int *a = on_device(), *b = on_device();
  hipStream_t main = stream(), side = stream();
  hipEvent_t fork = event(), join = event();
  hipGraph_t captured;
  hipGraphExec_t ready;
  OK(hipStreamBeginCapture(main, hipStreamCaptureModeGlobal));
  if (bug) OK(hipEventRecord(fork, main));
  count_up<<<2, 256, 0, main>>>(a);
  if (!bug) OK(hipEventRecord(fork, main));
  OK(hipStreamWaitEvent(side, fork, 0));
  mirror<<<2, 256, 0, side>>>(b, a, false);
  OK(hipEventRecord(join, side));
  OK(hipStreamWaitEvent(main, join, 0));
  OK(hipStreamEndCapture(main, &captured));
  OK(hipGraphInstantiate(&ready, captured, 0, 0, 0));
  for (int i = 0; i < 2; i++) OK(hipGraphLaunch(ready, main));
  show(b);
}

sem_t go;
void host_function() { // it waits for its own enqueuer, and then fills what the next kernel reads
  int *input, *b = on_device();
  hipStream_t s = stream();
  OK(hipMallocManaged(&input, BYTES));
  sem_init(&go, 0, 0);
  OK(hipLaunchHostFunc(s, [](void *p) { sem_wait(&go); for (int i = 0; i < N; i++) ((int *)p)[i] = i; }, input));
  mirror<<<2, 256, 0, s>>>(b, input, false);
  if (hipStreamQuery(s) != hipErrorNotReady) exit(8);
  sem_post(&go);
  if (bug) count_up<<<2, 256, 0, stream()>>>(b);
  show(b);
}

void zero_copy() { // kernels use registered memory in place; the two arrays share a page
  static struct { int a[N], b[N]; } host;
  int *a, *b;
  OK(hipHostRegister(host.a, BYTES, 0));
  OK(hipHostRegister(host.b, BYTES, 0));
  OK(hipHostGetDevicePointer((void **)&a, host.a, 0));
  OK(hipHostGetDevicePointer((void **)&b, host.b, 0));
  for (int i = 0; i < N; i++) host.a[i] = i;
  mirror<<<2, 256>>>(b, a, false);
  if (bug) host.a[0] = 5;
  OK(hipDeviceSynchronize());
  printf("%d %d\n", host.b[0], host.b[N - 1]);
}

void threads() {
  pthread_t thread;
  static int *a = on_device(), *b = on_device();
  pthread_create(&thread, 0, [](void *) -> void * {
    count_up<<<2, 256, 0, hipStreamPerThread>>>(a);
    if (!bug) OK(hipStreamSynchronize(hipStreamPerThread));
    return 0;
  }, 0);
  pthread_join(thread, 0);
  mirror<<<2, 256, 0, hipStreamPerThread>>>(b, a, false);
  show(b);
}

void variable() { // the host never names it
  int *a = on_device();
  set_bias<<<1, 1>>>(5);
  count_up<<<2, 256, 0, stream(bug ? hipStreamNonBlocking : 0)>>>(a);
  show(a);
}

void forked() {
  if (!fork()) { kernel_race(); fflush(stdout); _exit(0); }
  wait(0);
}

void daemon_child() { // the process in the middle makes no call
  if (!fork()) forked(), _exit(0);
  wait(0);
}

void forked_mirrors() { // both processes register one address, and hand it to a kernel as it is
  static int host[N];
  int channel[2], child = (pipe(channel), !fork());
  if (child) read(channel[0], host, 1);
  OK(hipHostRegister(host, BYTES, 0));
  if (!child) write(channel[1], "", 1), wait(0);
  count_up<<<1 + child, 256>>>(host);
  OK(hipDeviceSynchronize());
  printf("%d %d\n", host[255], host[N - 1]);
}

void orphan() {
  int channel[2], byte;
  pipe(channel);
  if (fork()) return (void)read(channel[0], &byte, 1);
  two_streams(true, false);
  write(channel[1], "", 1);
  pause();
}

void killed_child() {
  if (!fork()) { kernel_race(); raise(SIGKILL); }
  wait(0);
}

void succession() { // what is left in the device's memory after two children have each filled a buffer
  for (int i = 0; i < 2; i++) {
    if (!fork()) { void *p; OK(hipMalloc(&p, 1 << 20)); memset(p, 1, 1 << 20); _exit(0); }
    wait(0);
  }
  if (!fork()) { count_up<<<2, 256>>>(on_device()); system(getenv("MEASURE")); _exit(0); }
  wait(0);
}

void stale() {
  int *a;
  hipStream_t s = stream();
  OK(hipMallocAsync(&a, BYTES, s));
  OK(hipFreeAsync(a, s));
  count_up<<<2, 256, 0, s>>>(a);
  OK(hipStreamSynchronize(s));
}

void mailbox() { // the host polls a flag instead of synchronizing, and then uses the memory again
  int *box;
  OK(hipHostMalloc(&box, BYTES));
  box[1] = 0;
  publish<<<1, 1>>>(box, box + 1);
  while (!__atomic_load_n(box + 1, __ATOMIC_ACQUIRE)) {}
  box[0] = 0;
  OK(hipDeviceSynchronize());
}

void relay() { // a kernel polls for one in another stream
  int *a = on_device(), *b = on_device();
  OK(hipMemset(a, 0, BYTES));
  OK(hipDeviceSynchronize());
  publish<<<1, 1, 0, stream()>>>(a, a + 1);
  receive<<<1, 1, 0, stream()>>>(b, a, a + 1);
  OK(hipDeviceSynchronize());
}

void empty_share() { // one device has no work, or neither
  for (int device = 0; device < 2; device++) {
    OK(hipSetDevice(device));
    first_items<<<1, 64>>>(on_device(), bug ? 0 : device);
  }
}

void start_up() { // what frameworks ask before their first launch
  unsigned flags, hops;
  int active, device;
  char bus[32];
  hipError_t (*allocate)(void **, size_t);
  int *a;
  OK(hipDevicePrimaryCtxGetState(0, &flags, &active));
  OK(hipExtGetLinkTypeAndHopCount(0, 1, &flags, &hops));
  OK(hipDeviceGetPCIBusId(bus, sizeof bus, 1));
  OK(hipDeviceGetByPCIBusId(&device, bus));
  OK(hipGetDriverEntryPoint("hipMalloc", (void **)&allocate, 0, 0));
  OK(allocate((void **)&a, BYTES));
  int wrong = hipDeviceGetName(bus, sizeof bus, 99), last = hipGetLastError();
  printf("%d %d %d %s\n", device, wrong, last, hipKernelNameRefByPtr((void *)count_up, 0));

  hipStream_t s = stream();
  hipGraph_t graphs[2], seen;
  hipGraphExec_t ready;
  for (int i = 0; i < 2; i++) {
    hipStreamCaptureStatus capturing;
    OK(hipStreamBeginCapture(s, hipStreamCaptureModeGlobal));
    count_up<<<1 + i, 256, 0, s>>>(a);
    OK(hipStreamGetCaptureInfo_v2(s, &capturing, 0, &seen));
    OK(hipStreamEndCapture(s, graphs + i));
    if (seen != graphs[i]) exit(8);
  }
  hipGraphNode_t culprit;
  hipGraphExecUpdateResult result;
  OK(hipGraphInstantiate(&ready, graphs[0], 0, 0, 0));
  OK(hipGraphExecUpdate(ready, graphs[1], &culprit, &result));
  OK(hipGraphLaunch(ready, s));
  show(a);
}

void crash() { kernel_race(); fflush(stdout); abort(); }
void endless() { kernel_race(); fflush(stdout); for (;;) pause(); }
void busy() { // a kernel that takes hours, and never stalls
  int *a = on_device();
  count_up<<<2, 256>>>(a);
  puts("busy");
  fflush(stdout);
  first_items<<<dim3(1 << 22, 64), 256>>>(a, 0);
}
void idle() { on_device(); }
void unsupported() { two_streams(true, false); printf("%s\n", hipGetErrorName(hipMallocArray(nullptr, nullptr, 0))); }
void hang() {
  int *flag = on_device();
  spin<<<1, 64>>>(flag);
  printf("%s\n", hipGetErrorName(hipDeviceSynchronize()));
}
void misuse() {
  int *a = on_device();
  hipError_t answers[] = {hipMemcpy(a, a + 1, BYTES, hipMemcpyDefault), hipMemcpy(a, (void *)8, 4096 / 4, hipMemcpyDefault),
                          hipFree(a + 1), hipSetDevice(9), hipStreamSynchronize((hipStream_t)64), hipGetLastError(), hipGetLastError()};
  for (hipError_t answer : answers) printf("%d ", answer);
  count_up<<<2, 256>>>(a);
}

#define SCENE(name) if (!strcmp(argv[1], #name)) return name(), 0;
int main(int argc, char **argv) {
  bug = argc > 2;
  SCENE(event_wait) SCENE(kernel_race) SCENE(pinned_input) SCENE(registered_input) SCENE(null_stream) SCENE(early_memset)
  SCENE(halves) SCENE(free_async) SCENE(two_devices) SCENE(graph) SCENE(host_function) SCENE(zero_copy) SCENE(threads)
  SCENE(forked) SCENE(crash) SCENE(endless) SCENE(idle) SCENE(unsupported) SCENE(hang) SCENE(misuse)
  SCENE(daemon_child) SCENE(forked_mirrors) SCENE(orphan) SCENE(killed_child) SCENE(succession) SCENE(stale) SCENE(mailbox)
  SCENE(relay) SCENE(busy) SCENE(variable) SCENE(empty_share) SCENE(start_up)
  return 2;
}
